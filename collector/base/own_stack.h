// For rare work that needs kilobytes of stack. A hook may be called on a stack with little room,
// such as a crash handler's alternate stack.
#pragma once

namespace gpuprof {

// Calls body(argument) on a stack of ours, with all signals blocked. So no handler can enter the
// library in the middle of it, jump out of it, or reuse the alternate stack that we have left.
// Async-signal-safe. A thread of ours, and any thread if memory is out, stays on its own stack.
void CallOnOwnStack(void (*body)(void*), void* argument);

template <typename Body>
void OnOwnStack(Body body) {
  CallOnOwnStack([](void* self) { (*static_cast<Body*>(self))(); }, &body);
}

}  // namespace gpuprof
