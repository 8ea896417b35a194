// The stack of a call that the program makes to one of our hooks.
#pragma once

#include "inject/session/per_thread.h"
#include "inject/stacks/merged_stack.h"

namespace gpuprof {

// Room to take the stacks in, which the thread's own stack may lack.
inline constinit PerThread<MergedStack> caller_stacks;

// Attaches the calling thread's stack to an event for that thread's own channel. Does nothing if
// the thread has ended or memory is out. The thread's next call overwrites the stack.
inline void AttachCallerStack(PendingEvent& event) {
  if (this_thread.slot == nullptr && !this_thread.unavailable) AdoptThisThread();
  ThreadSlot* slot = this_thread.slot;
  if (slot == nullptr) return;
  MergedStack* stack = caller_stacks.FindOrCreate(*slot);
  if (stack == nullptr) return;
  if (slot->events == nullptr) return stack->AttachTo(event, nullptr, slot->stack);
  stack->AttachCaller(event, slot->stack, *slot->events);
}

}  // namespace gpuprof
