// Who ended a wait. Everything here is async-signal-safe.
//
// Within a process, a waiter names its object in a table, and a thread that signals that object
// leaves its id there. Across processes, the waiter records the pipe (pipes.h) and the writer
// records its writes, and `gpuprof` joins the two. The same holds for the room that a reader makes.
//
// Other threads wake an event loop by a *nudge*: a write of a byte to its pipe or socket, or of a
// number to its eventfd. The latest nudge is kept.
#pragma once

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>

#include <atomic>
#include <span>

#include "inject/python/tasks.h"
#include "inject/session/threads.h"

namespace gpuprof {

struct WakeEntry {
  std::atomic<const void*> object{nullptr};
  std::atomic<uint64_t> latest{0};    // The number of signals, above the id of the latest's thread.
  std::atomic<python::Task> task{0};  // That the latest was for.
};

// A third object displaces the one that was waited for less recently, which only loses the edge.
struct alignas(64) WakePair {
  static constexpr unsigned kBits = 10;

  // The object's entry or, if it has none, the one that it would take.
  WakeEntry& For(const void* object) {
    for (WakeEntry& entry : entries) {
      if (entry.object.load(std::memory_order_relaxed) == object) return entry;
    }
    return entries[first_is_newer.load(std::memory_order_relaxed) ? 1 : 0];
  }

  WakeEntry& Claim(const void* object) {
    WakeEntry& entry = For(object);
    first_is_newer.store(&entry == entries, std::memory_order_relaxed);
    entry.object.store(object, std::memory_order_relaxed);
    return entry;
  }

  WakeEntry entries[2];
  std::atomic<bool> first_is_newer{false};
};
inline constinit WakePair wake_pairs[1 << WakePair::kBits];

inline WakePair& WakePairOf(const void* object) {
  return wake_pairs[reinterpret_cast<uint64_t>(object) * 0x9E3779B97F4A7C15 >>
                    (64 - WakePair::kBits)];
}
inline WakeEntry& WakeEntryOf(const void* object) { return WakePairOf(object).For(object); }

inline void NoteSignalBy(pid_t tid, const void* object) {
  using enum std::memory_order;
  WakeEntry& entry = WakeEntryOf(object);
  if (entry.object.load(relaxed) != object) return;
  entry.task.store(python::ServedTask(), relaxed);
  entry.latest.store(((entry.latest.load(relaxed) >> 32) + 1) << 32 | tid, relaxed);
}

// For a thread that is about to signal `object`.
inline void NoteSignal(const void* object) {
  const ThreadSlot* thread = this_thread.slot;
  NoteSignalBy(thread != nullptr ? thread->tid.load(std::memory_order_relaxed) : 0, object);
}

// What a blocking call waits for.
class Awaited {
 public:
  Awaited() = default;
  // The first three are made before the call, and the others from its result.
  static Awaited Signal(const void* object);
  static Awaited Semaphore(const sem_t* semaphore);
  static Awaited Thread(pthread_t handle);
  static Awaited Holder(pid_t tid) { return {Way::kHolder, static_cast<uint64_t>(tid)}; }
  static Awaited Task(pid_t tid) { return {Way::kTask, static_cast<uint64_t>(std::max(tid, 0))}; }
  static Awaited Descriptor(int descriptor) {
    return {Way::kDescriptor, static_cast<uint64_t>(descriptor)};
  }
  static Awaited RoomIn(int descriptor) { return {Way::kRoom, static_cast<uint64_t>(descriptor)}; }
  static Awaited FirstReady(std::span<const pollfd> descriptors);
  static Awaited NudgeSince(uint64_t began, std::span<const epoll_event> ready);

  // Once the call has returned: the task that has handed the thread work, or 0.
  python::Task SignallingTask() const {
    if (way_ != Way::kSignal) return 0;
    const WakeEntry& entry = WakeEntryOf(object_);
    return entry.object == object_ && entry.latest != value_ ? entry.task.load() : 0;
  }
  // Once the call has returned. It may make system calls.
  void AttachTo(PendingEvent& event) const;

 private:
  enum class Way : uint8_t { kNone, kSignal, kSharedSemaphore, kHolder, kTask, kDescriptor, kRoom };
  Awaited(Way way, uint64_t value, const void* object = nullptr)
      : way_(way), value_(value), object_(object) {}

  Way way_ = Way::kNone;
  uint64_t value_ = 0;
  const void* object_ = nullptr;
};

// For a thread that is about to do these things. `now` is in MonotonicNs.
void NoteWrite(int descriptor, size_t bytes, uint64_t now);
void NoteRead(int descriptor, size_t bytes, uint64_t now);
void NotePost(const sem_t* semaphore);

}  // namespace gpuprof
