#include "inject/waits/polls.h"

#include <algorithm>
#include <new>

#include "inject/session/per_thread.h"
#include "inject/session/session.h"
#include "inject/stacks/merged_stack.h"

namespace gpuprof {
namespace {

constexpr uint64_t kInterval = 100 * kMillisecond;
// Beyond kMostSites, a site joins the first fold of the same function. MPI has seven such
// functions.
constexpr size_t kMostSites = 8, kMostFolds = kMostSites + 7;

constinit uint64_t origin_ticks = 0, origin_ns = 0;
// Grows just before each capture opens.
constinit std::atomic<uint32_t> capture_epoch{0};

// A fold's event. It has the stack of the first poll, and keeps that until the fold is recorded.
class HeldEvent {
 public:
  PendingEvent& Renew(StackBounds bounds) {
    PendingEvent& event = *new (&event_) PendingEvent(Kind::kPolls);
    if (stack_ == nullptr) stack_ = MergedStack::Create();
    if (stack_ != nullptr) stack_->AttachTo(event, nullptr, bounds);
    // Python may free the names meanwhile.
    size_t count = 0, used = 0;
    const auto keep = [&](std::string_view text) {
      const size_t size = text.copy(text_ + used, sizeof text_ - used);
      return std::string_view(text_ + std::exchange(used, used + size), size);
    };
    for (const ScriptFunction& function : event.ScriptFunctions()) {
      functions_[count++] = {keep(function.name), keep(function.file), function.frame};
    }
    event.SetScriptFunctions({functions_, count});
    return event;
  }
  PendingEvent& Get() { return event_; }

 private:
  PendingEvent event_{Kind::kPolls};
  MergedStack* stack_ = nullptr;
  ScriptFunction functions_[256];
  char text_[ScriptFunction::kMaxTextBytes];
};

struct Fold {
  PollSite site;
  PollTimes times;
  HeldEvent* event;
};

class PollFolds {
 public:
  void Add(const PollSite& site, const PollTimes& times) {
    const Claim claim(busy_);
    if (!claim.holds) {
      if (gate.state == Gate::kOpen) CountLoss(format::Loss::kEventsDropped);
      return;
    }
    // No fold spans two captures.
    const uint32_t epoch = capture_epoch.load(std::memory_order_relaxed);
    if (std::exchange(epoch_, epoch) != epoch) Emit(*this_thread.events);
    Fold* fold = Find(site);
    if (fold == nullptr) fold = Open(site);
    if (fold == nullptr) return CountLoss(format::Loss::kEventsDropped);
    fold->times.Add(times);
    if (times.last < due_) return;
    ns_per_tick_ = NsPerTick();
    due_ = times.last + static_cast<uint64_t>(kInterval / ns_per_tick_);
    Emit(*this_thread.events);
  }

  // For the owning thread. It works between captures too, since a fold has the time of its last
  // poll.
  void Flush(Channel* channel) {
    if (IsEmpty() || channel == nullptr) return;
    const Claim claim(busy_);
    if (claim.holds && OpenOrBetweenCaptures()) Emit(*channel);
  }

  // For another thread, which gives a channel of its own. Returns false if the owner is busy here.
  bool HandOver(Channel& channel) {
    const Claim claim(busy_);
    if (!claim.holds) return false;
    channel.SetOwner(tid_);
    Emit(channel);
    return true;
  }

  bool IsEmpty() const { return used_.load(std::memory_order_relaxed) == 0; }

 private:
  // A try-lock. It keeps out the thread that stops recording, and a signal handler that ends the
  // process.
  struct Claim {
    explicit Claim(std::atomic<bool>& busy)
        : flag(busy), holds(!busy.exchange(true, std::memory_order_acquire)) {}
    Claim(const Claim&) = delete;
    ~Claim() {
      if (holds) flag.store(false, std::memory_order_release);
    }
    std::atomic<bool>& flag;
    const bool holds;
  };

  Fold* Find(const PollSite& site) {
    Fold* similar = nullptr;
    for (Fold& fold : std::span(folds_, used_.load())) {
      if (fold.site.name.data() != site.name.data()) continue;
      if (fold.site.caller == site.caller) return &fold;
      if (similar == nullptr) similar = &fold;
    }
    return used_ >= kMostSites ? similar : nullptr;
  }

  Fold* Open(const PollSite& site) {
    if (used_ == kMostFolds) Emit(*this_thread.events);
    HeldEvent* held = folds_[used_].event;
    if (held == nullptr) {
      void* memory = MapMemory(sizeof(HeldEvent));
      if (memory == nullptr) return nullptr;
      held = new (memory) HeldEvent;
    }
    tid_ = this_thread.slot->tid;
    PendingEvent& event = held->Renew(this_thread.slot->stack);
    event.SetName(site.name);
    event.attributes.AddNumber(LabelTag::kApi, site.api);
    return &(folds_[used_++] = {.site = site, .event = held});
  }

  void Emit(Channel& channel) {
    const auto to_ns = [&](uint64_t ticks) {
      return static_cast<uint64_t>(static_cast<double>(ticks) * ns_per_tick_);
    };
    const std::span folds(folds_, used_.exchange(0));
    std::ranges::sort(folds, {}, [](const Fold& fold) { return fold.times.last; });
    for (const auto& [site, fold, held] : folds) {
      PendingEvent& event = held->Get();
      event.Set(Field::kCount, fold.count);
      event.Set(Field::kDuration, to_ns(fold.last - std::min(fold.first, fold.last)));
      event.Set(Field::kPayload, to_ns(fold.total));
      event.Set(Field::kShortest, to_ns(fold.shortest));
      event.Set(Field::kLongest, to_ns(fold.longest));
      channel.Emit(event, fold.last);
    }
  }

  Fold folds_[kMostFolds] = {};
  std::atomic<size_t> used_{0};
  pid_t tid_ = 0;
  uint64_t due_ = 0;
  double ns_per_tick_ = 1;
  uint32_t epoch_ = 0;
  std::atomic<bool> busy_{false};
};

constinit PerThread<PollFolds> poll_folds;

}  // namespace

double NsPerTick() {
  if (!internal::ticks_are_counter) return 1;
  const ClockOffset now = CompareClocks(Ticks, MonotonicNs);
  return static_cast<double>(now.time + now.offset - origin_ns) /
         static_cast<double>(std::max<uint64_t>(now.time - origin_ticks, 1));
}

void AddPolls(const PollSite& site, const PollTimes& times) {
  if (EventChannel() == nullptr) return;
  PollFolds* folds = poll_folds.FindOrCreate(*this_thread.slot);
  if (folds == nullptr) return CountLoss(format::Loss::kEventsDropped);
  folds->Add(site, times);
}

void FlushPolls() {
  const ThreadSlot* thread = this_thread.slot;
  PollFolds* folds = thread != nullptr ? poll_folds.Find(*thread) : nullptr;
  if (folds != nullptr) folds->Flush(this_thread.events);
}

namespace {

void StartPollClock() {
  const ClockOffset now = CompareClocks(Ticks, MonotonicNs);
  origin_ticks = now.time;
  origin_ns = now.time + now.offset;
}

void FlushPollsOfEndingThread(ThreadSlot& thread) {
  if (PollFolds* folds = poll_folds.Find(thread)) folds->Flush(thread.events);
}

void FlushPollsOfAllThreads(format::Ending reason) {
  Recorder* recorder = TheRecorder();
  if (recorder == nullptr || reason == format::Ending::kLimit) return;
  const uint64_t deadline = SteadyNs() + 200 * kMillisecond;
  Channel* channel = nullptr;
  for (ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    PollFolds* folds = poll_folds.Find(*thread);
    if (folds == nullptr || folds->IsEmpty()) continue;
    if (channel == nullptr) channel = recorder->NewMemoryChannel(ChannelUse::kEvents);
    while (channel == nullptr || !folds->HandOver(*channel)) {
      if (channel == nullptr || SteadyNs() >= deadline) {
        StoreNotice({"up to 100 ms of a thread's last polls are missing"});
        break;
      }
      Pause(kMillisecond);
    }
  }
}

}  // namespace

constinit const SourceHooks kPollHooks{.start = StartPollClock,
                                       .open = [] { ++capture_epoch; },
                                       .may_pause = FlushPolls,
                                       .stop = FlushPollsOfAllThreads,
                                       .flush = [](bool) { FlushPolls(); },
                                       .reset_in_child = [] { poll_folds.ForgetAll(); },
                                       .thread_ends = FlushPollsOfEndingThread};

}  // namespace gpuprof
