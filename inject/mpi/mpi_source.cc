#include "inject/mpi/mpi_source.h"

#include <unistd.h>

#include <mutex>

#include "inject/linking/base_name.h"
#include "inject/linking/hook.h"
#include "inject/mpi/call.h"
#include "inject/mpi/lookup.h"
#include "inject/mpi/table.h"
#include "inject/session/identity.h"
#include "inject/session/session.h"
#include "inject/unwind/address_cache.h"

namespace gpuprof::mpi {
namespace {

constexpr int kOtherError = 15;  // MPI_ERR_OTHER in MPICH, and an error in any MPI.

enum class Phase : uint8_t {
  kUnstarted,     // Our constructor has not run.
  kUnidentified,  // No MPI has been called.
  kIdentified,
  kRunning,
  kOff,  // MPI is not followed again in this process.
};
constinit std::atomic<Phase> phase{Phase::kUnstarted};
constinit std::atomic<bool> was_finalised{false};  // That is why the phase is kOff.
constinit const void* anchor = nullptr;            // The Binding::anchor of `library`.
// Held while MPI is identified, or found to be running. That happens once, and does call MPI.
constinit SpinLock advancing;

bool Advance(Phase from, Phase to) { return phase.compare_exchange_strong(from, to); }

void NoteRunning() {
  std::unique_lock lock(advancing);
  static constinit bool has_world = false;  // A session may have come first.
  if (has_world || (phase != Phase::kIdentified && phase != Phase::kRunning)) return;
  has_world = library.IsRunning();
  if (!has_world && !library.HasSession()) return;
  AddPredefinedCommunicators();
  if (phase == Phase::kRunning) return;
  const CommunicatorShape world = library.ShapeOfWorld();
  const int parents = has_world ? library.CountParents() : 0;
  JoinGroup({.library = format::Library::kMpi,
             .group = format::kWorldCommunicator,
             .rank = static_cast<uint32_t>(world.rank),
             .size = static_cast<uint32_t>(world.size),
             .is_spawned = parents != 0},
            parents);
  Advance(Phase::kIdentified, Phase::kRunning);
  lock.unlock();
  if (library.HasMpi4()) RedirectMpi4Imports();
}

// Whether the code is in one of Open MPI's components, such as its copy of ROMIO.
bool IsInComponent(const void* code) {
  static constinit AddressCache<uint64_t, 7> known{};
  const uint64_t page = reinterpret_cast<uint64_t>(code) / arch::kSmallestPage;
  const uint32_t epoch = CodeEpoch::Current();
  uint64_t answer = 0;
  if (!known.Find(page, epoch, answer)) {
    const std::string_view module = BaseName(SegmentOf(code).module_path);
    answer = module.starts_with("mca_") || module.starts_with("libmca_");
    known.Insert(page, epoch, answer);
  }
  return answer != 0;
}

// Whether MPI itself made the call. The caller's address is not enough, since a callback that ends
// by jumping to an MPI_ function also seems to call from MPI's library. ROMIO calls its own
// functions by those names.
bool IsMpisOwn(const HookEntry& entry, const void* caller) {
  if (!library.Holds(caller)) return IsInComponent(caller);
  return entry.IsProfilingName() || entry.function.name.starts_with("MPI_File_");
}

// The other side of a callback's transfer may be an ordinary call, so it must take its number.
[[gnu::noinline]] int PassOnNested(const HookEntry& entry, void* next, Word* arguments,
                                   const void* caller) {
  if (Call::IsFromTool() || IsMpisOwn(entry, caller)) return Call::InvokeNested(next, arguments);
  return Call(entry.function, next, arguments, caller).RunNested();
}

// For a call that comes before MPI is known to run. Returns whether the call is to be recorded.
[[gnu::noinline]] bool Prepare(const HookEntry& entry, const Binding& binding, const void* caller) {
  if (binding.anchor == nullptr) return false;
  if (phase == Phase::kUnidentified) {
    const std::lock_guard lock(advancing);
    if (phase == Phase::kUnidentified) {
      anchor = binding.anchor;
      Advance(Phase::kUnidentified, library.Identify(anchor) ? Phase::kIdentified : Phase::kOff);
    }
  }
  if (phase == Phase::kOff || binding.anchor != anchor) return false;
  if (entry.function.handler == Init || entry.function.handler == StartSession) return true;
  NoteRunning();  // MPI_Init may have been found with dlsym.
  static constinit std::atomic<bool> said{false};
  if (phase == Phase::kIdentified && !said && !IsMpisOwn(entry, caller) && !said.exchange(true)) {
    Notice(
        {"MPI calls are not recorded before MPI_Init, nor in a session that a library opened after "
         "it was loaded with dlopen. "
         "GPROF_TRACE=-mpi silences this"});
  }
  return phase == Phase::kRunning;
}

[[gnu::noinline]] int PassOn(HookEntry& entry, void* next, const Word* arguments) {
  if (entry.function.handler == Abort) {
    PrepareToDie();
    if (next == nullptr) _exit(static_cast<int>(arguments[1]));
  } else if (phase == Phase::kOff) {
    if (entry.function.handler == StartSession && was_finalised.exchange(false)) {
      Notice(
          {"MPI calls are not recorded in a session that begins after MPI_Finalize. Call "
           "MPI_Session_init before that"});
    }
    entry.bypass = entry.next.load();
  }
  return next != nullptr ? Invoke(next, arguments) : kOtherError;
}

void StartSource() {
  StartLookup();
  ClearWeakReferences();
  // A program with only sessions calls no exported hook before it needs the others.
  if (IsEnabled(Source::kMpi) && FindNextFunction("MPI_Session_init") != nullptr) {
    RedirectMpi4ImportsAtStart();
  }
  phase = IsEnabled(Source::kMpi) ? Phase::kUnidentified : Phase::kOff;
}

}  // namespace

int Intercept(HookEntry& entry, Word* arguments, const void* caller) {
  if (phase.load(std::memory_order_acquire) == Phase::kUnstarted) EnsureStarted();
  const Function& function = entry.function;
  const Binding binding = Bind(entry, caller);
  const Phase now = phase.load(std::memory_order_acquire);
  if (now == Phase::kOff || binding.next == nullptr) return PassOn(entry, binding.next, arguments);

  const bool is_running = now == Phase::kRunning && binding.anchor == anchor;
  if (is_running && function.handler == FreeCommunicator && arguments[0] != 0) {
    const Handle freed = library.HandleAt(arguments[0]);
    if (freed != library.World() && freed != library.Self()) ForgetCommunicator(freed);
  }
  const bool is_nested = Call::IsNested(__builtin_frame_address(0));
  if (is_nested && is_running && function.handler != Abort) {
    return PassOnNested(entry, binding.next, arguments, caller);
  }
  // MPI also calls itself from functions that have no hook.
  if (is_nested || (is_running ? IsMpisOwn(entry, caller) : !Prepare(entry, binding, caller))) {
    return PassOn(entry, binding.next, arguments);
  }
  return Call(function, binding.next, arguments, caller).Run();
}

int Init(Call& call) {
  const int result = call.Forward();
  if (result == 0) NoteRunning();
  return result;
}

int Finalize(Call& call) {
  const int result = call.ForwardTransfer(call.NextCollective(library.World()));
  if (result == 0 && !library.HasSession())
    was_finalised = phase.exchange(Phase::kOff) != Phase::kOff;
  return result;
}

int StartSession(Call& call) {
  const int result = call.Forward();
  if (result != 0) return result;
  library.AddSession(library.HandleAt(call[2]));
  NoteRunning();
  return result;
}

int EndSession(Call& call) {
  if (call[0] != 0) library.RemoveSession(library.HandleAt(call[0]));
  return call.Forward();
}

int Abort(Call& call) {
  PrepareToDie();
  return call.Forward();
}

}  // namespace gpuprof::mpi

namespace gpuprof {

constinit const SourceHooks kMpiHooks{
    .start = mpi::StartSource,
    .open = [] { ++mpi::capture_epoch; },
    .stop =
        [](format::Ending) {
          mpi::phase = mpi::Phase::kOff;
          mpi::was_finalised = false;
        },
    // A child cannot use its parent's MPI, and may have the locks of our tables held for ever.
    .reset_in_child =
        [] {
          if (mpi::phase != mpi::Phase::kUnidentified) mpi::phase = mpi::Phase::kOff;
        }};

}  // namespace gpuprof
