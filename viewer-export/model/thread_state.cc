#include "viewer-export/model/thread_state.h"

#include <algorithm>
#include <initializer_list>

#include "viewer-export/base/strong_type.h"
#include "viewer-export/model/cuda_calls.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

bool CallNameHasAny(const Label& call, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](auto part) { return cuda::NameHas(call, part); });
}

}  // namespace

std::string_view StateName(State state) {
  constexpr std::string_view kNames[] = {"unknown",  "running", "kernel",   "gc",     "gil",
                                         "gpu_wait", "comm",    "barrier",  "io",     "sleep",
                                         "lock",     "child",   "runnable", "unknown"};
  return kNames[Raw(std::min(state, State::kUnknown))];
}

// Nsight Systems records some hundreds of functions, so these go by parts of their names.
State StateOfWait(const Label& wait) {
  if (wait.state != State::kNone) return std::min(wait.state, State::kUnknown);
  if (wait.api == format::Api::kBlocked) return State::kLock;  // An older trace does not say.
  if (CallNameHasAny(wait, {"sleep", "pause", "sig"})) return State::kSleep;
  if (CallNameHasAny(wait, {"pthread_", "sem", "futex", "lock"})) return State::kLock;
  if (wait.name.View().starts_with("wait") || CallNameHasAny(wait, {"system", "fork", "pclose"})) {
    return State::kChild;
  }
  return CallNameHasAny(wait, {"map", "mprotect", "ioctl"}) ? State::kKernel : State::kIo;
}

State StateOfCall(const Label& call) {
  using enum format::Role;
  if (call.api == format::Api::kMpi) return mpi::IsFileCall(call.name) ? State::kIo : State::kComm;
  if (call.captured || call.role == kOther || call.role == kLaunch) return State::kNone;
  // With pageable memory, a copy waits even if it is called asynchronous.
  const bool blocks = cuda::BlocksHost(call) || call.role == kCopy ||
                      (call.role == kFree && !cuda::IsAsynchronous(call));
  return blocks ? State::kGpuWait : State::kNone;
}

bool MayAwaitWork(const Label& wait) {
  const State state = StateOfWait(wait);
  if (state == State::kIo) return CallNameHasAny(wait, {"poll", "select", "accept"});
  return IsBlocked(state) && state != State::kGil &&
         !CallNameHasAny(wait, {"mutex", "rwlock", "barrier"});
}

}  // namespace gpuprof
