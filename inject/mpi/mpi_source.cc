#include "inject/mpi/mpi_source.h"

#include <unistd.h>

#include <mutex>

#include "inject/linking/base_name.h"
#include "inject/mpi/call.h"
#include "inject/mpi/lookup.h"
#include "inject/mpi/table.h"
#include "inject/session/identity.h"
#include "inject/session/session.h"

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
constinit const void* anchor = nullptr;  // The Binding::anchor of `library`.
// Held while MPI is identified, or found to be running. That happens once, and does call MPI.
constinit SpinLock advancing;

bool Advance(Phase from, Phase to) { return phase.compare_exchange_strong(from, to); }

void NoteRunning() {
  const std::lock_guard lock(advancing);
  if (phase != Phase::kIdentified || !library.IsRunning()) return;
  const CommunicatorShape world = library.ShapeOf(library.World());
  const int parents = library.CountParents();
  JoinGroup({.library = format::Library::kMpi,
             .group = format::kWorldCommunicator,
             .rank = static_cast<uint32_t>(world.rank),
             .size = static_cast<uint32_t>(world.size),
             .is_spawned = parents != 0},
            parents);
  AddPredefinedCommunicators();
  RedirectMpi4Imports();
  Advance(Phase::kIdentified, Phase::kRunning);
}

// Whether MPI itself made the call. The caller's address is not enough, since a callback that ends
// by jumping to an MPI_ function also seems to call from MPI's library.
bool IsMpisOwn(const HookEntry& entry, const void* caller) {
  if (library.Holds(caller)) return entry.IsProfilingName();
  const std::string_view module = BaseName(SegmentOf(caller).module_path);
  return module.starts_with("mca_") || module.starts_with("libmca_");  // Open MPI's components.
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
  if (entry.function.handler == Init) return true;
  NoteRunning();  // MPI_Init may have been found with dlsym.
  static constinit std::atomic<bool> said{false};
  if (phase == Phase::kIdentified && !said && !IsMpisOwn(entry, caller) && !said.exchange(true)) {
    Notice(
        {"MPI calls made without MPI_Init, as with MPI sessions, are not recorded. "
         "GPROF_TRACE=-mpi silences this"});
  }
  return phase == Phase::kRunning;
}

[[gnu::noinline]] int PassOn(HookEntry& entry, void* next, const Word* arguments) {
  if (entry.function.handler == Abort) {
    PrepareToDie();
    if (next == nullptr) _exit(static_cast<int>(arguments[1]));
  } else if (phase == Phase::kOff) {
    entry.bypass = entry.next.load();
  }
  return next != nullptr ? Invoke(next, arguments) : kOtherError;
}

void StartSource() {
  StartLookup();
  ClearWeakReferences();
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
  if (is_nested || (is_running ? entry.IsProfilingName() && library.Holds(caller)
                               : !Prepare(entry, binding, caller))) {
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
  Transfer last{.type = TransferType::kCollective, .blocking = true, .handle = library.World()};
  CountCollective(last);
  const int result = call.ForwardTransfer(last);
  if (result == 0) phase = Phase::kOff;
  return result;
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
    .stop = [](format::Ending) { mpi::phase = mpi::Phase::kOff; },
    // A child cannot use its parent's MPI, and may have the locks of our tables held for ever.
    .reset_in_child =
        [] {
          if (mpi::phase != mpi::Phase::kUnidentified) mpi::phase = mpi::Phase::kOff;
        }};

}  // namespace gpuprof
