// The program's threads, and the way from each to the trace.
#pragma once

#include <pthread.h>

#include <atomic>

#include "collector/base/clock.h"
#include "collector/channel/channel.h"
#include "inject/session/gate.h"
#include "inject/unwind/unwinder.h"

namespace gpuprof {

// Reused, with its channels, when its thread has ended; never freed.
struct ThreadSlot {
  std::atomic<bool> in_use{true};
  std::atomic<pid_t> tid{0};  // 0 unless a thread is running in this slot.
  std::atomic<pthread_t> handle{0};
  std::atomic<uint64_t> scope{0};  // Of the definitions that end with the thread.
  ThreadSlot* next = nullptr;

  // From the creating thread.
  void* routine = nullptr;
  void* argument = nullptr;
  size_t stack_bytes = 0;  // 0 when unknown.

  StackBounds stack;
  Channel* events = nullptr;

  // What the sources keep for this slot. Only PerThread uses it.
  static constexpr size_t kSourceStates = 32;
  std::atomic<void*> source_state[kSourceStates]{};
};

struct ThisThread {
  ThreadSlot* slot;
  Channel* events;    // Null until the thread's first event.
  bool unavailable;   // It has ended, or is in the middle of getting a channel.
  bool feeds_others;  // It has launched GPU work or called MPI, so its pauses hold others up.
  bool has_emitted;
};
inline GPROF_THREAD_LOCAL ThisThread this_thread{};

// A slot for a thread that is about to be created, or null if it is not to be tracked. It is given
// back by ReleaseThread, or when the thread that calls EnterThread with it ends.
ThreadSlot* ReserveThread();
void ReleaseThread(ThreadSlot& thread);
void EnterThread(ThreadSlot& thread);

// For the main thread, and for threads that were not started through our hooks.
void AdoptThisThread();

// The list of all slots, in use or not. Safe to walk at any time.
ThreadSlot* FirstThread();
int LiveThreadCount();

void StopTrackingThreads();
void ForgetOtherThreads();  // After fork.

// The kernel's name for the calling thread. Async-signal-safe.
struct ThreadName {
  char text[16] = {};
  static ThreadName Current();
  bool operator==(const ThreadName&) const = default;
  void EmitTo(Channel& channel) const;
};

// Ends the definitions of a thread that is ending, on one of its channels.
void UndefineThread(const ThreadSlot& thread, Channel& channel);

// Null, with the loss counted, if the thread cannot have one.
// Starting the writer calls the program's allocator, which some hooks must leave to another thread.
enum class Activation : uint8_t { kHere, kBySupervisor };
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
  channel->Emit(event, Ticks());
  // If the trace ended meanwhile, the event may not be in it, and so the call must not return.
  Recording();
}

// Defines a name that the program gave to what `key` stands for, unless recording is over.
void RecordName(PendingEvent& event, uint64_t key, uint64_t scope = 0);

}  // namespace gpuprof
