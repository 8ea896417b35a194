#include "viewer-export/derive/stack_traits.h"

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <ranges>

namespace gpuprof {
namespace {

bool BeginsWithOneOf(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

class Frames {
 public:
  explicit Frames(const StackNames& stacks) : stacks_(stacks) {}

  // The runtimes are often stripped, so their files tell more than their functions.
  bool IsOpenMp(const StackFrame& frame) const {
    return BeginsWithOneOf(FileOf(frame),
                           {"libgomp", "libomp.", "libomp-", "libiomp", "libnvomp"}) ||
           BeginsWithOneOf(frame.function.View(), {"GOMP_", "gomp_", "__kmp"});
  }
  // What a runtime calls to yield, to sleep or to read the time.
  bool IsSystem(const StackFrame& frame) const {
    return BeginsWithOneOf(FileOf(frame), {"libc.so", "libc-", "libpthread", "[vdso]"});
  }

 private:
  std::string_view FileOf(const StackFrame& frame) const {
    const Module* module = frame.is_python ? nullptr : stacks_.ModuleOf(frame);
    return module != nullptr ? module->FileName() : "";
  }

  const StackNames& stacks_;
};

State StateInside(const StackFrame& frame) {
  const std::string_view name = frame.function.View();
  if (frame.is_python) return State::kNone;
  if (BeginsWithOneOf(name, {"MPI_", "PMPI_"})) return State::kComm;
  // The library cannot ask an interpreter that is shutting down.
  if (BeginsWithOneOf(name, {"gc_collect", "_PyGC_Collect", "PyGC_Collect"})) return State::kGc;
  const bool awaits_gpu =
      (frame.is_inside_cuda || name.starts_with("cuda")) &&
      (name.find("Synchronize") != name.npos || name.find("Query") != name.npos);
  return awaits_gpu ? State::kGpuWait : State::kNone;
}

bool StartsOrStops(const StackFrame& frame) {
  const std::string_view name = frame.function.View();
  if (frame.is_python) return name == "_find_and_load";
  return BeginsWithOneOf(name, {"Py_Initialize", "Py_Finalize", "Py_Exit", "pymain_init",
                                "_dl_init", "_dl_fini", "dlopen", "MPI_Init", "PMPI_Init",
                                "MPI_Finalize", "PMPI_Finalize"}) ||
         name == "exit";
}

bool IsIn(const StackFrame& frame, std::string_view file) {
  return frame.file.View().ends_with(file);
}

// Python gives a method's class only since 3.11.
std::string_view WithoutClass(const StackFrame& frame) {
  const std::string_view name = frame.function.View();
  return name.substr(name.rfind('.') + 1);
}

bool ManagesProcesses(const Stack& frames) {
  constexpr std::pair<std::string_view, std::string_view> kFunctions[] = {
      {"/multiprocessing/process.py", "start"},
      {"/multiprocessing/pool.py", "_terminate_pool"},
      {"/subprocess.py", "_execute_child"},
      {"/data/dataloader.py", "__init__"},
      {"/data/dataloader.py", "_shutdown_workers"}};
  for (const StackFrame& frame : frames | std::views::reverse) {
    const std::string_view name = frame.function.View(), own = WithoutClass(frame);
    // A forked worker has the frames that started it outside these.
    if (frame.is_user_code || (frame.is_python && own == "_bootstrap")) break;
    const auto is_listed = [&](const auto& entry) {
      return own == entry.second && IsIn(frame, entry.first);
    };
    if (std::ranges::any_of(kFunctions, is_listed)) return true;
    const std::string_view plain = name.starts_with("__libc_") ? name.substr(7) : name;
    if (!frame.is_python && (plain == "fork" || plain.starts_with("posix_spawn"))) return true;
  }
  return false;
}

const StackFrame* InnermostPython(const Stack& frames) {
  const auto last =
      std::find_if(frames.rbegin(), frames.rend(), std::mem_fn(&StackFrame::is_python));
  return last != frames.rend() ? &*last : nullptr;
}

PythonWait PythonWaitOf(const Stack& frames) {
  // Under uvloop, only the runner has a frame.
  const auto loop = std::ranges::find_if(frames, [&](const StackFrame& frame) {
    return IsIn(frame, "/asyncio/base_events.py") || IsIn(frame, "/asyncio/runners.py");
  });
  if (loop == frames.end()) return PythonWait::kNone;
  if (std::ranges::any_of(loop, frames.end(), &StackFrame::is_user_code))
    return PythonWait::kInTask;
  const StackFrame* last = InnermostPython(frames);
  return last != nullptr && (IsIn(*last, "/selectors.py") || IsIn(*last, "/asyncio/runners.py"))
             ? PythonWait::kOfEventLoop
             : PythonWait::kNone;
}

bool Pickles(const Stack& frames) {
  for (const StackFrame& frame : frames | std::views::reverse) {
    if (frame.is_user_code) break;
    const std::string_view name = frame.function.View();
    if (name.starts_with("__pyx_f_6mpi4py_3MPI_pickle_") ||
        (IsIn(frame, "/distributed_c10d.py") &&
         (name == "_object_to_tensor" || name == "_tensor_to_object")))
      return true;
  }
  const StackFrame* last = InnermostPython(frames);
  // That passes descriptors, for data that is in shared memory already.
  const auto shares = [](const StackFrame& frame) {
    return IsIn(frame, "/multiprocessing/resource_sharer.py");
  };
  if (last == nullptr || std::ranges::any_of(frames, shares)) return false;
  // The unpickler has no frame of its own, so these end with the function that calls it.
  const std::string_view own = WithoutClass(*last);
  return (IsIn(*last, "/multiprocessing/reduction.py") && own == "dumps") ||
         (IsIn(*last, "/multiprocessing/queues.py") && own == "get") ||
         (IsIn(*last, "/multiprocessing/connection.py") &&
          BeginsWithOneOf(own, {"recv", "_recv", "send", "_send"}));
}

// Of the C library, whose inner names have prefixes and suffixes, as in __GI___libc_open64.
bool IsInputOrOutput(const StackFrame& frame) {
  constexpr std::string_view kFunctions[] = {
      "read",      "pread",  "readv",  "write",    "pwrite", "writev",   "lseek",   "sendfile",
      "open",      "openat", "close",  "stat",     "lstat",  "fstat",    "fstatat", "statx",
      "xstat",     "lxstat", "fxstat", "getdents", "mkdir",  "rename",   "unlink",  "fsync",
      "fdatasync", "send",   "sendto", "sendmsg",  "recv",   "recvfrom", "recvmsg"};
  std::string_view name = frame.function.View();
  for (const std::string_view suffix : {"_nocancel", "64"}) {
    if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
  }
  return std::ranges::count(kFunctions, name.substr(name.rfind('_') + 1)) != 0;
}

}  // namespace

StackTraits TraitsOfStack(StackNames& stacks, StackId stack) {
  if (stack == StackId::kNone) return {.doing = {.site = Name(kNoStackFrame)}};
  const Frames kinds(stacks);
  const Stack frames = stacks.OfSample(stack);
  StackTraits traits{.has_user_code = std::ranges::any_of(frames, &StackFrame::is_user_code),
                     .has_python = std::ranges::any_of(frames, &StackFrame::is_python),
                     .is_in_cuda = std::ranges::any_of(frames, &StackFrame::is_inside_cuda),
                     .is_start_up = std::ranges::any_of(frames, StartsOrStops),
                     .manages_processes = ManagesProcesses(frames),
                     .pickles = Pickles(frames),
                     .python_wait = PythonWaitOf(frames),
                     .doing = ActivityOf(frames)};

  const auto runtime = std::ranges::find_if(frames, [&](auto& f) { return kinds.IsOpenMp(f); });
  const auto is_system = [&](const StackFrame& frame) { return kinds.IsSystem(frame); };
  traits.is_in_openmp = runtime != frames.end();
  if (traits.is_in_openmp && !std::all_of(frames.begin(), runtime, is_system)) {
    traits.region = SiteOf({frames.begin(), runtime}).text;
    traits.is_users_region = runtime[-1].is_user_code;
  }

  // A runtime does little but wait, whenever it is not running the program's code. OpenBLAS has
  // such a pool of its own.
  const auto innermost = std::find_if_not(frames.rbegin(), frames.rend(), is_system);
  traits.does_io = std::any_of(frames.rbegin(), innermost, IsInputOrOutput);
  traits.is_users_python =
      innermost != frames.rend() && innermost->is_python && innermost->is_user_code;
  if (innermost != frames.rend() &&
      (kinds.IsOpenMp(*innermost) || innermost->function.View() == "blas_thread_server")) {
    traits.library_wait = State::kBarrier;
  }
  for (const StackFrame& frame : frames | std::views::reverse) {
    if (const State state = StateInside(frame); state != State::kNone) traits.library_wait = state;
    if (frame.is_user_code) break;
  }
  ActivityKind& activity = traits.doing.activity;
  if (traits.library_wait != State::kNone &&
      (activity == ActivityKind::kComputing || activity == ActivityKind::kSpinning)) {
    activity = traits.library_wait == State::kGc     ? ActivityKind::kCollecting
               : traits.library_wait == State::kComm ? ActivityKind::kCommunicating
                                                     : ActivityKind::kSpinning;
  }
  return traits;
}

}  // namespace gpuprof
