// One call from Python runs many nested operators and allocations. Only the outermost takes a
// stack, which is most of the cost; the reader gives it to those that follow without one.
#pragma once

#include "inject/stacks/caller_stack.h"

namespace gpuprof::torch {

// The PythonPlace of the open operator that took this thread's latest stack, or else 0.
inline GPROF_THREAD_LOCAL uint64_t place_of_shared_stack = 0;

inline void StopSharingStack() { place_of_shared_stack = 0; }

// Returns true if it took a stack. If that stack is to be shared, call StopSharingStack when the
// event ends.
inline bool AttachStackUnlessShared(PendingEvent& event, bool share) {
  const uint64_t place = PythonPlace();
  if (place == place_of_shared_stack) return false;
  place_of_shared_stack = share ? place : 0;
  AttachCallerStack(event);
  return true;
}

}  // namespace gpuprof::torch
