// The program's threads, and the way from each to the trace.
#pragma once

#include <pthread.h>

#include <atomic>

#include "collector/base/clock.h"
#include "collector/channel/channel.h"
#include "inject/session/gate.h"
#include "inject/unwind/unwinder.h"

namespace gpuprof {

// What the library keeps for one thread. When the thread ends, a later one reuses the slot and its
// channels. Slots are never freed.
struct ThreadSlot {
  std::atomic<bool> in_use{true};
  std::atomic<pid_t> tid{0};  // 0 unless a thread is running in this slot.
  std::atomic<pthread_t> handle{0};
  std::atomic<uint64_t> scope{0};  // The scope of definitions that end with the thread.
  ThreadSlot* next = nullptr;

  // The creating thread fills in these four.
  pid_t creator = 0;
  void* routine = nullptr;
  void* argument = nullptr;
  size_t stack_bytes = 0;  // 0 when unknown.

  StackBounds stack;
  Channel* events = nullptr;

  // What the sources keep for this slot. Only PerThread uses it.
  static constexpr size_t kSourceStates = 32;
  std::atomic<void*> source_state[kSourceStates]{};
};

// What a hook needs of the calling thread, in thread-local storage.
struct ThisThread {
  ThreadSlot* slot;
  Channel* events;    // Null until the thread's first event.
  bool unavailable;   // The thread has ended, or is in the middle of getting a channel.
  bool feeds_others;  // The thread starts work that others depend on, so its pauses matter.
  bool has_emitted;
};
inline GPROF_THREAD_LOCAL ThisThread this_thread{};

// A slot for a thread that is about to be created, or null if it is not to be tracked. The slot is
// given back by ReleaseThread, or when the thread that calls EnterThread with it ends.
ThreadSlot* ReserveThread();
void ReleaseThread(ThreadSlot& thread);
void EnterThread(ThreadSlot& thread);

// For the main thread, and for threads that were not started through our hooks.
void AdoptThisThread();

// The head of the list of all slots, in use or not. The list is safe to walk at any time.
ThreadSlot* FirstThread();
int LiveThreadCount();

// For a process that records nothing: later threads get no slot.
void StopTrackingThreads();
void ForgetOtherThreads();  // For a forked child.

// The kernel's name for the calling thread. Async-signal-safe.
struct ThreadName {
  char text[16] = {};
  static ThreadName Current();
  bool operator==(const ThreadName&) const = default;
  void EmitTo(Channel& channel, const ThreadSlot& thread) const;
};

// Ends the definitions of a thread that is ending, on one of its channels.
void UndefineThread(const ThreadSlot& thread, Channel& channel);

// Says which thread activates a dormant recorder. Starting the writer calls the program's
// allocator, which some hooks must leave to the supervisor.
enum class Activation : uint8_t { kHere, kBySupervisor };
// Gets the calling thread its channel. Returns null if recording is over, or, with the loss
// counted, if the thread cannot have a channel.
Channel* OpenEventChannel(Activation activation = Activation::kHere);

inline Channel* EventChannel() {
  return this_thread.events != nullptr ? this_thread.events : OpenEventChannel();
}

// Records an event of the calling thread, timed now. The first one creates the trace. Callers check
// Recording first, except for names, which matter even if they are given before the window opens.
[[gnu::always_inline]] inline void Record(const PendingEvent& event) {
  Channel* channel = this_thread.events;
  if (channel == nullptr) [[unlikely]] {
    channel = OpenEventChannel();
    if (channel == nullptr) return;
  }
  const bool begins = event.kind == Kind::kRangePush || event.kind == Kind::kRangeStart ||
                      event.kind == Kind::kCallBegin || event.kind == Kind::kOperatorBegin;
  channel->Emit(event, Ticks(), 0, begins);
  // If the trace ended meanwhile, the event may not be in it, and so the call must not return.
  Recording();
}

// Defines a name that the program gave to what `key` stands for, unless recording is over.
void RecordName(PendingEvent& event, uint64_t key, uint64_t scope = 0);

}  // namespace gpuprof
