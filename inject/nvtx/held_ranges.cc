#include "inject/nvtx/held_ranges.h"

#include "inject/nvtx/ranges.h"
#include "inject/python/tasks.h"
#include "inject/session/capture.h"
#include "inject/session/per_thread.h"
#include "inject/session/session.h"

namespace gpuprof::nvtx {
namespace {

struct HeldRange {
  // The thread that sets kLocked owns the other members, and never waits for anything meanwhile.
  enum State : uint8_t { kFree, kLocked, kHeld, kAnnounced, kDropped };
  std::atomic<State> state;
  bool is_dropped;  // As its state, for its own thread, which need not lock it to know.
  uint32_t tid;
  python::Task task;
  uint64_t id;       // A pushed range gets an id when it is announced.
  uint64_t capture;  // The number of the first capture that the range can reach.
  nvtxDomainHandle_t domain;
  nvtxEventAttributes_t attributes;
  size_t name_size;
  char name[416];

  State Lock() {
    State before;
    while ((before = state.exchange(kLocked, std::memory_order_acquire)) == kLocked) Pause(1000);
    return before;
  }
  bool TryLock(State expected) {
    return state.load(std::memory_order_relaxed) == expected &&
           state.compare_exchange_strong(expected, kLocked, std::memory_order_acquire);
  }
  void Unlock(State after) { state.store(after, std::memory_order_release); }

  // Returns false if a capture has just opened, whose number `capture` may have missed.
  bool Hold(nvtxDomainHandle_t its_domain, const nvtxEventAttributes_t* given,
            std::string_view its_name) {
    capture = captures_opened + 1;
    if (!BetweenCaptures()) return false;
    is_dropped = false;
    domain = its_domain;
    task = python::TaskOfRange();
    if (task != 0) python::BeginRangeIn(task);
    attributes = ReadAttributes(given);
    name_size = its_name.copy(name, sizeof name);
    Unlock(kHeld);
    return true;
  }

  void CopyFrom(const HeldRange& other) {
    is_dropped = false;
    tid = other.tid;
    task = other.task;
    id = other.id;
    capture = other.capture;
    domain = other.domain;
    attributes = other.attributes;
    name_size = other.name_size;
    std::memcpy(name, other.name, name_size);
  }

  bool WasCaptured() const { return capture <= captures_opened; }

  bool EmitTo(Channel& channel, Kind kind) const {
    PendingEvent event(kind);
    Describe(event, domain, attributes, {name, name_size});
    event.Set(Field::kCount, capture);
    if (id != 0) event.Set(Field::kId, id);
    if (task != 0) event.Set(Field::kTask, task);
    if (kind == Kind::kRangeStart) event.Set(Field::kPeer, tid);
    return channel.Emit(event, Ticks());
  }
};

struct HeldStack {
  size_t size;
  size_t dropped;  // Of those. A task may pop its range from under those of others.
  bool changing;   // A signal handler that finds this set must leave the stack alone.
  HeldRange ranges[2048];
};

constexpr size_t kStartedSlots = 512, kProbes = 8;
constexpr unsigned kSlotShift = 48;
constexpr uint64_t kAnnounceInterval = 100 * kMillisecond;

constinit PerThread<HeldStack> held_stacks;
constinit HeldRange started[kStartedSlots]{};
constinit std::atomic<bool> any_held{false};
constinit std::atomic<uint64_t> announcements{0};
constinit Channel* writer_channel = nullptr;

class Changing {
 public:
  explicit Changing(HeldStack& stack) : flag_(stack.changing) {
    flag_ = true;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  Changing(const Changing&) = delete;
  ~Changing() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    flag_ = false;
  }

 private:
  bool& flag_;
};

// If the writer passes over a range as it moves down, it comes back for it.
void CloseGaps(HeldStack& stack) {
  HeldRange* next = stack.ranges;
  for (HeldRange& range : std::span(stack.ranges, stack.size)) {
    const HeldRange::State state = range.Lock();
    if (!range.is_dropped && &range == next) {
      (next++)->Unlock(state);
      continue;
    }
    if (!range.is_dropped) {
      next->Lock();
      next->CopyFrom(range);
      (next++)->Unlock(state);
    }
    range.Unlock(HeldRange::kFree);
  }
  stack.size = next - stack.ranges;
  stack.dropped = 0;
}

HeldStack* ThisStack() {
  const ThreadSlot* thread = this_thread.slot;
  return thread != nullptr ? held_stacks.Find(*thread) : nullptr;
}

// A held range counts as a traced event: it starts the writer, which may have to announce it.
bool PrepareToHold() {
  if (!this_thread.has_emitted && EventChannel() == nullptr) return false;
  if (!any_held.load(std::memory_order_relaxed)) any_held = true;
  return true;
}

void Announce(HeldRange& range, Kind kind, Channel& channel) {
  if (!range.TryLock(HeldRange::kHeld)) return;
  if (!range.WasCaptured()) return range.Unlock(HeldRange::kHeld);
  if (kind == Kind::kRangeHeld) range.id = ++announcements;
  channel.SetOwner(range.tid);
  range.Unlock(range.EmitTo(channel, kind) ? HeldRange::kAnnounced : HeldRange::kHeld);
}

void AnnounceAll(Channel* channel) {
  if (channel == nullptr) return;
  for (ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    HeldStack* stack = held_stacks.Find(*thread);
    if (stack == nullptr) continue;
    for (HeldRange& range : stack->ranges) {
      if (range.state == HeldRange::kFree) break;
      Announce(range, Kind::kRangeHeld, *channel);
    }
  }
  for (HeldRange& range : started) Announce(range, Kind::kRangeStart, *channel);
}

}  // namespace

bool HoldPush(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes,
              std::string_view name) {
  if (name.size() > sizeof HeldRange::name || !PrepareToHold()) return false;
  HeldStack* stack = ThisStack();
  if (stack == nullptr) [[unlikely]] {
    // Zeroed memory is an empty stack. A constructor would touch every page.
    stack = held_stacks.Set(*this_thread.slot, static_cast<HeldStack*>(MapMemory(sizeof *stack)));
    if (stack == nullptr) return false;
  }
  if (stack->changing || stack->size == std::size(stack->ranges)) return false;
  const Changing changing(*stack);
  HeldRange& range = stack->ranges[stack->size];
  range.tid = this_thread.slot->tid.load(std::memory_order_relaxed);
  range.id = 0;
  if (!range.Hold(domain, attributes, name)) return false;
  ++stack->size;
  // The thread's next event then takes the slow path, which calls RecordHeldPushes.
  this_thread.events = nullptr;
  return true;
}

bool DropHeldPush(nvtxDomainHandle_t domain) {
  HeldStack* stack = ThisStack();
  if (stack == nullptr || stack->changing || stack->size == 0) return false;
  const Changing changing(*stack);
  const python::Task task = python::TaskOfRange();
  const auto is_own = [&](const HeldRange& r) { return !r.is_dropped && r.task == task; };
  HeldRange* range = &stack->ranges[stack->size - 1];
  while (!is_own(*range) && range != stack->ranges) --range;
  const HeldRange::State state = range->Lock();
  const bool drop =
      is_own(*range) && KeyOf(range->domain) == KeyOf(domain) && !range->WasCaptured();
  if (drop && range == &stack->ranges[stack->size - 1]) {
    range->Unlock(HeldRange::kFree);
    --stack->size;
  } else if (drop) {
    range->is_dropped = true;
    range->Unlock(HeldRange::kDropped);
    ++stack->dropped;
  } else {
    range->Unlock(state);
  }
  if (2 * stack->dropped > stack->size) CloseGaps(*stack);
  return drop;
}

void RecordHeldPushes(ThreadSlot& thread) {
  HeldStack* stack = held_stacks.Find(thread);
  if (stack == nullptr || stack->changing) return;
  const Changing changing(*stack);
  stack->dropped = 0;
  for (HeldRange& range : std::span(stack->ranges, std::exchange(stack->size, 0))) {
    range.Lock();
    range.Unlock(HeldRange::kFree);  // Only this thread can fill the entry again.
    if (!range.is_dropped) range.EmitTo(*thread.events, Kind::kRangePush);
  }
}

nvtxRangeId_t HoldStart(nvtxRangeId_t id, nvtxDomainHandle_t domain,
                        const nvtxEventAttributes_t* attributes, std::string_view name) {
  if (name.size() > sizeof HeldRange::name || !PrepareToHold()) return 0;
  const pid_t tid = this_thread.slot->tid.load(std::memory_order_relaxed);
  // A thread keeps to a slot while that is free, and so to its own cache lines.
  static GPROF_THREAD_LOCAL size_t passed = 0;
  for (size_t probe = 0; probe < kProbes; ++probe, ++passed) {
    const size_t slot = (tid * kProbes + passed) % kStartedSlots;
    HeldRange& range = started[slot];
    if (!range.TryLock(HeldRange::kFree)) continue;
    range.tid = tid;
    range.id = id |= kHeldId | slot << kSlotShift;
    if (range.Hold(domain, attributes, name)) return id;
    range.Unlock(HeldRange::kFree);
    break;
  }
  return 0;
}

bool DropHeldStart(nvtxRangeId_t id) {
  HeldRange& range = started[(id >> kSlotShift) % kStartedSlots];
  const HeldRange::State state = range.Lock();
  const bool is_ours = state != HeldRange::kFree && range.id == id;
  const bool captured = is_ours && range.WasCaptured();
  if (captured && state == HeldRange::kHeld) {
    // Emitting may wait, which must not keep the slot busy.
    HeldRange copy{};
    copy.CopyFrom(range);
    range.Unlock(HeldRange::kFree);
    if (Channel* channel = EventChannel()) copy.EmitTo(*channel, Kind::kRangeStart);
    return false;
  }
  range.Unlock(is_ours ? HeldRange::kFree : state);
  return is_ours && !captured;
}

void AnnounceHeldRangesOnWriter() {
  if (captures_opened == 0 || !ThePlan().process.has_captures) return;
  Recorder& recorder = *TheRecorder();
  // A thread may have been about to hold a range as the capture opened.
  if (gate.state == Gate::kOpen) recorder.ScheduleBackgroundWork(SteadyNs() + kAnnounceInterval);
  if (!any_held) return;
  if (writer_channel == nullptr) writer_channel = recorder.NewChannelOnWriter(ChannelUse::kSamples);
  AnnounceAll(writer_channel);
}

void AnnounceHeldRangesAtStop() {
  Recorder* recorder = TheRecorder();
  if (recorder == nullptr || !any_held || captures_opened == 0) return;
  AnnounceAll(recorder->NewMemoryChannel(ChannelUse::kSamples));
}

void ForgetHeldPushes(ThreadSlot& thread) {
  HeldStack* stack = held_stacks.Find(thread);
  if (stack == nullptr) return;
  stack->dropped = 0;
  for (HeldRange& range : std::span(stack->ranges, std::exchange(stack->size, 0))) {
    range.Lock();
    range.Unlock(HeldRange::kFree);
  }
}

void ForgetHeldRangesInChild() {
  if (!any_held.exchange(false)) return;
  writer_channel = nullptr;
  for (HeldRange& range : started) {
    if (range.state != HeldRange::kFree) range.state = HeldRange::kFree;
  }
  held_stacks.ForEach(
      [](ThreadSlot&, HeldStack& stack) { Syscall(SYS_munmap, &stack, sizeof stack); });
  held_stacks.ForgetAll();
}

}  // namespace gpuprof::nvtx
