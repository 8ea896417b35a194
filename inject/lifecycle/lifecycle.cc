// Start runs once for each exec. It makes the plan, starts the sources, and registers the handlers
// for fork and exit. BeginImage then starts a *session*: a recorder and a supervisor. A forked
// child keeps its parent's plan, forgets its parent's session, and calls BeginImage again.
#include "inject/lifecycle/lifecycle.h"

#include <cxxabi.h>
#include <link.h>

#include "collector/base/clock.h"
#include "collector/base/own_stack.h"
#include "inject/host/inherited_filter.h"
#include "inject/host/sanitizers.h"
#include "inject/lifecycle/make_plan.h"
#include "inject/linking/base_name.h"
#include "inject/linking/hook.h"
#include "inject/sampler/sample_signal.h"
#include "inject/session/capture.h"
#include "inject/session/definitions.h"
#include "inject/session/environment.h"
#include "inject/session/gate.h"
#include "inject/session/identity.h"
#include "inject/session/session.h"
#include "inject/session/source_hooks.h"
#include "inject/session/threads.h"
#include "inject/unwind/unwinder.h"

GPROF_EXPORT const char* gprof_version() { return GPUPROF_VERSION; }

namespace gpuprof {
namespace {

constexpr uint64_t kExitTimeout = 4 * kSecond;

constinit const Plan* plan = nullptr;
constinit std::atomic<Supervisor*> supervisor{nullptr};
constinit Wakeup attention;
constinit std::atomic<uint64_t> exit_deadline{0};
constinit std::atomic<pid_t> parent_of_fork{0};
constinit std::atomic<const std::string*> filter_for_children{nullptr};
constinit bool allocator_survives_fork = true;
GPROF_THREAD_LOCAL bool child_may_allocate = true;
GPROF_THREAD_LOCAL bool is_exiting_thread = false;

// Returns our path, or "" unless we are the first libgprof.so in front of libc. A child that drops
// LD_PRELOAD still inherits the injection variables, and CUDA or NVTX then load us without our
// hooks.
std::string PreloadedPath() {
  Dl_info own{}, first{};
  dladdr(&attention, &own);
  void* program = dlopen(nullptr, RTLD_LAZY);
  void* symbol = dlsym(program, "gprof_version");
  dlclose(program);
  if (symbol == nullptr || dladdr(symbol, &first) == 0 || first.dli_fbase != own.dli_fbase)
    return "";
  char absolute[PATH_MAX];
  return realpath(own.dli_fname, absolute) != nullptr ? absolute : own.dli_fname;
}

void DoBackgroundWork() { TellSources(&SourceHooks::background_work); }

void BeginImage() {
  RecordingWindow window = plan->window;
  const uint64_t now = SteadyNs();
  // A process that starts after the SIGTERM is most likely cleaning up, and gets none.
  if (now >= window.terminate_at) window.terminate_at = kNever;
  const bool records = !plan->sources.Empty() && now < window.end && !IsLeftOut();
  if (!records && window.terminate_at == kNever) return;
  Recorder* recorder = nullptr;
  if (records) {
    for (const std::string& problem : plan->problems) StoreRemark({problem});
    for (const std::string& omission : plan->omissions) StoreNotice({omission});
    ProcessInfo process = plan->process;
    may_discard = process.keep_last != 0;
    process.pid = ProcessId();
    process.parent_pid = parent_of_fork != 0 ? parent_of_fork.load() : getppid();
    process.ancestors = Ancestors();
    process.started_at = MonotonicNs();
    process.window_start = process.started_at + (std::max(window.start, now) - now);
    process.wall_offset = WallOffset();
    recorder = new Recorder(plan->output, std::move(process),
                            {.background_work = DoBackgroundWork,
                             .before_channels = SpoolCaptureEdges,
                             .closed = &attention});
    recorder->SetWanted(IsWanted());
    SetRecorder(recorder);
    trigger_board.Listen();
  }
  gate.pid = ProcessId();
  AdoptThisThread();
  auto* created = new Supervisor(window, recorder, attention);
  supervisor = created;
  if (!created->Start()) SetRecorder(nullptr);
}

void BeginChild() {
  if (Refusals::Enforced().Fatal() != nullptr) return;
  const ErrnoGuard errno_guard;
  try {
    BeginImage();
  } catch (const std::bad_alloc&) {
    LogWarning({"a forked child is not recorded: out of memory"});
  }
}

bool IsFromLibc(const char* function) {
  Dl_info place{};
  void* symbol = nullptr;
  dladdr1(dlsym(RTLD_DEFAULT, function), &place, &symbol, RTLD_DL_SYMENT);
  // A program that is not position-independent gives a stub of its own as a function's address.
  if (symbol != nullptr && static_cast<const ElfW(Sym)*>(symbol)->st_shndx == SHN_UNDEF) {
    dladdr(dlsym(RTLD_NEXT, function), &place);
  }
  return place.dli_fname != nullptr && BaseName(place.dli_fname).starts_with("libc.");
}

// glibc and jemalloc take their locks around fork. With other allocators, a lock may stay held for
// ever in the child, which is entitled to do nothing but exec; and starting a thread calls the
// allocator.
bool AllocatorSurvivesFork() {
  return (IsFromLibc("calloc") && IsFromLibc("malloc_usable_size")) ||
         dlsym(RTLD_DEFAULT, "mallctl") != nullptr;
}

void BeforeFork() {
  parent_of_fork = ProcessId();
  child_may_allocate = allocator_survives_fork || LiveThreadCount() <= 1;
  if (!child_may_allocate) {
    StoreNotice(
        {"forked children are recorded only from their first NVTX or CUDA call: the program has "
         "threads, and an allocator that may not be safe after fork"});
  }
}

// Runs inside libc's fork, where another allocator's locks may still be held.
void ResetInChild() {
  gate.state = Gate::kShut;
  gate.pid = 0;
  SetRecorder(nullptr);
  supervisor = nullptr;
  is_exiting_thread = false;
  OwnThread::ForgetAll();
  ForgetRelayedMessages();
  ResetProcessTables();
  ResetIdentityInChild(parent_of_fork);
  ResetUnwinderInChild();
  ForgetOtherThreads();
  TellSources(&SourceHooks::reset_in_child);
  ResetCapturesInChild();
  // A library that was opened with RTLD_DEEPBIND forks without our hook.
  gate.state = Gate::kChildNotStarted;
}

// For a process that reads no other setting.
void ExplainRefusal(MessageParts words) {
  StartLog(ParseSettings(environ).settings.log, nullptr);
  LogWarning(words);
}

bool HostAllowsRecording() {
  const std::string_view program = program_invocation_short_name;
  if (const std::string_view sanitizer = FindSanitizer(); !sanitizer.empty()) {
    ExplainRefusal({program, " is not recorded: it is built with ", sanitizer,
                    ", which cannot share a process with a profiler. Profile a build without it"});
    return false;
  }
  const InheritedFilter filter = StudyInheritedFilter(GetVariable(kFilterVariable));
  SetVariable(kFilterVariable, filter.for_children);
  filter.refusals.Enforce();
  // Another library's constructor may have installed a filter too.
  const SystemCall* missing = Refusals::Enforced().Fatal();
  if (missing != nullptr && filter.is_news) {
    ExplainRefusal({program, " and its children are not recorded: a seccomp filter forbids ",
                    missing->name, ". Allow that call, or run without the filter"});
  }
  return missing == nullptr;
}

void Start() {
  const ErrnoGuard errno_guard;
  ResolveHooks();
  const std::string library = HostAllowsRecording() ? PreloadedPath() : "";
  plan = library.empty() ? new Plan() : new Plan(MakePlan(library));
  // A launcher's plan has no settings, but its children are each other's relatives.
  if (!library.empty()) {
    trigger_board.Join(plan->sources.Empty() ? ParseSettings(environ).settings : plan->settings);
  }
  StartLog(plan->settings.log, &attention);
  if (plan->problems_are_new) {
    for (const std::string& problem : plan->problems) LogWarning({problem});
    for (const std::string& omission : plan->omissions) LogWarning({omission});
  }

  const bool records = !plan->sources.Empty() && SteadyNs() < plan->window.end;
  SetPlan(*plan, records ? plan->sources : Sources());
  if (records) {
    ChooseClock(!plan->settings.system_clock);
    StartUnwinder();
  } else {
    StopTrackingThreads();
  }
  TellSources(&SourceHooks::start);
  if (records || plan->window.terminate_at != kNever) {
    Syscall(SYS_madvise, &gate, sizeof gate, MADV_WIPEONFORK);
    allocator_survives_fork = AllocatorSurvivesFork();
    pthread_atfork(BeforeFork, nullptr, ResetInChild);
    // Registered before libc registers the libraries' destructors, and tied to no library, this
    // runs after them all, and so sees the ranges that they emit.
    abi::__cxa_atexit([](void*) { FinishBeforeExit(); }, nullptr, nullptr);
    std::at_quick_exit(FinishBeforeExit);
    BeginImage();
  }
  dlerror();  // Our failed lookups are not the program's.
}

[[gnu::constructor]] void OnLoad() { EnsureStarted(); }

}  // namespace

void EnsureStarted() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, Start);
}

const char* InjectionPath(Source source) {
  Dl_info own{};
  if (plan == nullptr || plan->sources.Has(source)) dladdr(&attention, &own);
  return own.dli_fname;
}

Supervisor* TheSupervisor() { return SessionIsOurs() ? supervisor.load() : nullptr; }

void StartInChild() {
  auto state = Gate::kChildNotStarted;
  if (!child_may_allocate || !gate.state.compare_exchange_strong(state, Gate::kShut)) return;
  BeginChild();
  if (TheRecorder() != nullptr) TellSources(&SourceHooks::forked);
}

void FlushBeforeDeath(bool certain) {
  const Recorder* recorder = SessionIsOurs() ? TheRecorder() : nullptr;
  if (recorder == nullptr || !recorder->Active()) return;
  OnOwnStack([&] { TellSources(&SourceHooks::flush, certain); });
}

void PrepareForFilter(const Refusals& refusals) {
  // The filter of a vfork child is its own, and its memory is not.
  if (refusals.bits.none() || InVforkChild()) return;
  const ErrnoGuard errno_guard;
  const SystemCall* missing = refusals.Fatal();
  if (missing != nullptr && Refusals::Enforced().Fatal() == nullptr) {
    if (Supervisor* current = TheSupervisor()) {
      current->StopForGood({"recording stopped early: ", program_invocation_short_name,
                            " installed a seccomp filter that forbids ", missing->name,
                            ". Allow that call, or turn the filter off, to record the rest"});
    }
    StopTrackingThreads();
    ReturnSampleSignal();
    const Message entry = Join({kFilterVariable, "=", DescribeForChildren(refusals)});
    filter_for_children = new std::string(View(entry));
  }
  refusals.Enforce();
}

const char* FilterVariableForExec() {
  const std::string* entry = filter_for_children;
  return entry != nullptr ? entry->c_str() : nullptr;
}

void PrepareToDie() {
  constexpr uint64_t kFlushTimeout = 200 * kMillisecond;
  FlushBeforeDeath(true);
  Recorder* recorder = SessionIsOurs() ? TheRecorder() : nullptr;
  if (recorder != nullptr) recorder->Flush(kFlushTimeout);
}

void AskSupervisorToActivate() {
  if (Supervisor* current = TheSupervisor()) current->AskToActivate();
}

void NoteMainThreadEnded() {
  if (Supervisor* current = TheSupervisor()) current->NoteMainThreadEnded();
}

void FinishBeforeExit() {
  Supervisor* current = TheSupervisor();
  if (current == nullptr) return;
  is_exiting_thread = true;
  FlushBeforeDeath(true);
  exit_deadline = SteadyNs() + kExitTimeout;
  current->FinishForExit(exit_deadline);
  // What is left of exit takes no time, unless it needs one of the threads that we hold up.
  exit_deadline = SteadyNs() + 500 * kMillisecond;
}

bool RecordingInRareState() {
  auto state = Gate::kChildNotStarted;
  if (gate.state.compare_exchange_strong(state, Gate::kShut)) BeginChild();
  if (state == Gate::kSealed) AwaitExec();
  if (state == Gate::kExiting && !is_exiting_thread && !OwnThread::IsCurrent()) {
    while (SteadyNs() < exit_deadline) Pause(10 * kMillisecond);
  }
  return gate.state == Gate::kOpen;
}

}  // namespace gpuprof
