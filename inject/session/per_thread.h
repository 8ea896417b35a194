// A source's own state for each of the program's threads. Unlike a thread-local variable, other
// threads can reach it, and it takes nothing from the scarce static TLS. It belongs to the thread's
// slot, so it is never freed, and the next thread in that slot finds it as the last one left it.
#pragma once

#include <new>

#include "inject/session/threads.h"

namespace gpuprof {

// The index in ThreadSlot::source_state that belongs to `owner`. Returns 0, and leaves a notice, if
// other owners have taken every index. Async-signal-safe.
size_t ClaimSourceStateIndex(const void* owner);

// Declare it constinit, at namespace scope. Every method is lock-free and async-signal-safe.
template <typename State>
class PerThread {
 public:
  // Null if the slot has no state.
  State* Find(const ThreadSlot& thread) const {
    return static_cast<State*>(thread.source_state[index_].load());
  }

  // For the slot's own thread, as is Set. Null if memory is out.
  State* FindOrCreate(ThreadSlot& thread) {
    State* state = Find(thread);
    return state != nullptr ? state : Create(thread);
  }

  // For state that the source makes itself. Returns Find's new answer.
  State* Set(ThreadSlot& thread, State* state) {
    if (index_ == 0) index_ = ClaimSourceStateIndex(this);
    if (index_ != 0) thread.source_state[index_] = state;
    return Find(thread);
  }

  // Calls visit(thread, state) for each slot that has state, whether or not a thread is in it.
  void ForEach(auto visit) const {
    for (ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
      if (State* state = Find(*thread)) visit(*thread, *state);
    }
  }

  // For a forked child, in which the state is the parent's.
  void ForgetAll() {
    ForEach([&](ThreadSlot& thread, State&) { thread.source_state[index_] = nullptr; });
  }

 private:
  [[gnu::noinline]] State* Create(ThreadSlot& thread) {
    void* memory = MapMemory(sizeof(State));
    return memory != nullptr ? Set(thread, new (memory) State) : nullptr;
  }

  // It is 0 until some thread has state. That entry is always null, so Find needs no test.
  std::atomic<size_t> index_{0};
};

}  // namespace gpuprof
