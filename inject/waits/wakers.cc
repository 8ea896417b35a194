#include "inject/waits/wakers.h"

#include <linux/futex.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "collector/base/own_stack.h"
#include "inject/accounting/thread_account.h"
#include "inject/session/session.h"
#include "inject/waits/pipes.h"

namespace gpuprof {
namespace {

using format::ThreadField;

// How glibc has laid out a semaphore since 2.21. A wrong reading would only lose an edge.
struct [[gnu::may_alias]] SemaphoreLayout {
  uint32_t value, waiters;
  int shared;
};

const SemaphoreLayout& LayoutOf(const sem_t* semaphore) {
  return *reinterpret_cast<const SemaphoreLayout*>(semaphore);
}

bool IsShared(const sem_t* semaphore) { return LayoutOf(semaphore).shared == FUTEX_PRIVATE_FLAG; }

// How the thread last used a descriptor.
struct Use {
  int descriptor;
  uint64_t latest, looked, streak;  // The streak of uses began after the last pause.

  // The use that ends another's long wait mostly comes after a pause. It may also end a streak, as
  // the last read of a large message does, so those are looked at too, ever less often.
  bool IsDue(int used, uint64_t now) {
    constexpr uint64_t kPause = kMillisecond, kLongestInterval = 32 * kMillisecond, kLooks = 8;
    if (used != descriptor) {
      // A thread that serves many descriptors in turn must not look at each every time.
      if (now - looked < kPause / 2) return false;
      *this = {.descriptor = used};
    }
    if (now - std::exchange(latest, now) >= kPause) streak = now;
    if (now - looked < std::clamp((now - streak) / kLooks, kPause, kLongestInterval)) return false;
    looked = now;
    return true;
  }
};

// By the number's low bits. Reads have their own entries, or they would hide the write that answers
// them.
struct RecentUses {
  using Table = std::array<Use, 16>;
  Table writes{}, reads{};
};
constinit PerThread<RecentUses> recent_uses;

// Two threads that nudge at once may mix these, and then either may have woken the loop.
struct alignas(64) Nudge {
  std::atomic<uint64_t> time{0};
  std::atomic<pid_t> tid{0};
  std::atomic<int> descriptor{0};
};
constinit Nudge latest_nudge;

[[gnu::noinline]] void RecordPipeUse(uint64_t pipe) {
  if (gate.state != Gate::kOpen || this_account == nullptr || !SessionIsOurs()) return;
  OnOwnStack([&] {
    Channel* channel = this_account->ChannelAt(MonotonicNs());
    PendingEvent event(Kind::kPipeUse);
    event.Set(ThreadField::kPipe, pipe);
    if (channel != nullptr) channel->Emit(event, Ticks());
  });
}

[[gnu::noinline]] void RecordIfPipe(int descriptor, size_t bytes, bool reads) {
  const Pipes pipes = Pipes::Of(descriptor, bytes);
  if (pipes.input != 0) RecordPipeUse(reads ? pipes.input | format::kRoomInPipe : pipes.output);
}

// Whether it is time for the calling thread to look at `descriptor` again.
bool IsDue(RecentUses::Table RecentUses::* table, int descriptor, uint64_t now) {
  ThreadSlot* thread = this_thread.slot;
  RecentUses* recent = thread != nullptr ? recent_uses.FindOrCreate(*thread) : nullptr;
  if (recent == nullptr || !IsEnabled(Source::kCpu)) return false;
  auto& uses = recent->*table;
  return uses[static_cast<unsigned>(descriptor) % std::size(uses)].IsDue(descriptor, now);
}

}  // namespace

Awaited Awaited::Signal(const void* object) {
  const WakeEntry& entry = WakePairOf(object).Claim(object);
  return {Way::kSignal, entry.latest.load(std::memory_order_relaxed), object};
}

Awaited Awaited::Semaphore(const sem_t* semaphore) {
  return IsShared(semaphore) ? Awaited(Way::kSharedSemaphore, 0) : Signal(semaphore);
}

Awaited Awaited::Thread(pthread_t handle) {
  for (const ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    if (const pid_t tid = thread->tid; tid != 0 && thread->handle == handle) return Task(tid);
  }
  // A thread that has only just been created has no id yet. It signals its handle as it ends.
  return Signal(reinterpret_cast<const void*>(handle));
}

Awaited Awaited::FirstReady(std::span<const pollfd> descriptors) {
  for (const pollfd& entry : descriptors) {
    if ((entry.revents & (POLLIN | POLLHUP)) != 0) return Descriptor(entry.fd);
  }
  return {};
}

// Most loops register a descriptor under its own number. An eventfd has one, and the two ends of a
// pipe or a socket pair usually have two in a row.
Awaited Awaited::NudgeSince(uint64_t began, std::span<const epoll_event> ready) {
  if (latest_nudge.time.load(std::memory_order_acquire) < began) return {};
  const int written = latest_nudge.descriptor.load(std::memory_order_relaxed);
  for (const epoll_event& event : ready) {
    if (event.data.fd == written || event.data.fd == written - 1) {
      return Holder(latest_nudge.tid.load(std::memory_order_relaxed));
    }
  }
  return {};
}

void Awaited::AttachTo(PendingEvent& event) const {
  const auto set = [&](ThreadField field, uint64_t value) {
    if (value != 0) event.Set(field, value);
  };
  python::AttachServedTask(event);
  switch (way_) {
    case Way::kSignal: {
      const WakeEntry& entry = WakeEntryOf(object_);
      const uint64_t latest = entry.latest, signals = (latest >> 32) - (value_ >> 32);
      if (entry.object != object_ || signals == 0) return;
      set(ThreadField::kWakerTask, entry.task);
      return set(signals == 1 ? ThreadField::kWaker : ThreadField::kInferredWaker,
                 latest & UINT32_MAX);
    }
    case Way::kSharedSemaphore:
      return set(ThreadField::kPipe, format::kSharedSemaphore);
    case Way::kHolder:
      return set(ThreadField::kInferredWaker, value_);
    case Way::kTask:
      return set(ThreadField::kWaker, value_);
    case Way::kDescriptor:
      return set(ThreadField::kPipe, Pipes::Of(static_cast<int>(value_)).input);
    case Way::kRoom:
      if (const uint64_t pipe = Pipes::Of(static_cast<int>(value_)).output)
        set(ThreadField::kPipe, pipe | format::kRoomInPipe);
      return;
    case Way::kNone:
      return;
  }
}

void NoteWrite(int descriptor, size_t bytes, uint64_t now) {
  if (IsDue(&RecentUses::writes, descriptor, now)) RecordIfPipe(descriptor, bytes, false);
  const ThreadSlot* thread = this_thread.slot;
  const bool is_nudge = descriptor > STDERR_FILENO && (bytes == 1 || bytes == sizeof(uint64_t));
  if (!is_nudge || thread == nullptr) return;
  latest_nudge.tid.store(thread->tid.load(std::memory_order_relaxed), std::memory_order_relaxed);
  latest_nudge.descriptor.store(descriptor, std::memory_order_relaxed);
  latest_nudge.time.store(now, std::memory_order_release);
}

void NoteRead(int descriptor, size_t bytes, uint64_t now) {
  if (IsDue(&RecentUses::reads, descriptor, now)) RecordIfPipe(descriptor, bytes, true);
}

void NotePost(const sem_t* semaphore) {
  constexpr int kNoDescriptor = -1;
  if (!IsShared(semaphore)) return NoteSignal(semaphore);
  if (LayoutOf(semaphore).waiters != 0 &&
      IsDue(&RecentUses::writes, kNoDescriptor, MonotonicNs())) {
    RecordPipeUse(format::kSharedSemaphore);
  }
}

}  // namespace gpuprof
