// The stack of a call that the program makes to one of our hooks.
#pragma once

#include "inject/process/threads.h"
#include "inject/python/merged_stack.h"

namespace gpuprof {

// For an event of the thread's own channel.
// Does nothing if the thread has ended or memory is out. The thread's next call replaces the stack.
inline void AttachCallerStack(Event& event) {
  if (this_thread.slot == nullptr && !this_thread.unavailable) AdoptThisThread();
  Thread* slot = this_thread.slot;
  if (slot == nullptr) return;
  if (slot->call_stack == nullptr) slot->call_stack = MergedStack::Create();
  if (slot->call_stack == nullptr) return;
  if (slot->events == nullptr) return slot->call_stack->AttachTo(event, nullptr, slot->stack);
  slot->call_stack->AttachCaller(event, slot->stack, *slot->events);
}

}  // namespace gpuprof
