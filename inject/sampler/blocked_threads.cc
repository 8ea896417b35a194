#include "inject/sampler/blocked_threads.h"

#include <sys/wait.h>

#include <unordered_map>

#include "collector/base/mix.h"
#include "inject/accounting/pace.h"
#include "inject/accounting/thread_account.h"
#include "inject/sampler/blocking_call.h"
#include "inject/sampler/sampler.h"
#include "inject/sampler/thread_sampling.h"
#include "inject/session/capture.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

constexpr uint64_t kScanInterval = 25 * kMillisecond;
// While threads block outside the hooks, scans come as often as this, if they stay within the
// budget of one thread. Once samples keep to that budget too, scans have only a part of it.
constexpr uint64_t kShortestInterval = 3 * kMillisecond;
// Otherwise they then have this small a part, for which they may come half as often as usual.
constexpr uint64_t kUsualPercent = 10;
constexpr uint64_t kStaysQuickFor = 200 * kMillisecond;
constexpr uint64_t kStillFor = 50 * kMillisecond;
// Bounds the cost when hundreds of threads keep dozing off. The rest wait for the next scan.
constexpr size_t kLooksPerScan = 8;
// A dormant process with a thread that has been stuck for this long gets a tentative trace, so that
// a deadlock at start-up can be seen.
constexpr uint64_t kHangAfter = 500 * kMillisecond;

// Times are in MonotonicNs.
struct Watch {
  ThreadSlot* thread = nullptr;
  pid_t tid = 0;
  uint64_t cpu = 0, in_hooks = 0;  // As of the latest scan.
  uint64_t still_since = 0, still_at_ticks = 0;
  uint64_t seen_until = 0;  // No look is owed for the time before this.
  bool is_in_hook = false, recorded = false, may_hang = false, awaits_lock = false;
};

class Scanner {
 public:
  // Returns the time until the next scan.
  uint64_t Scan();
  // Records the ends of waits since the last scan, and, without stacks, the hooked calls that are
  // open and have no record.
  void Finish();

 private:
  void Check(Watch& watch, ThreadSlot& thread, uint64_t now);
  void Look(Watch& watch, uint64_t now);
  void Emit(const PendingEvent& event, const ThreadSlot& thread, pid_t tid, uint64_t time);
  void MoveToSpool();
  uint64_t WatchDormant(uint64_t now) const;
  uint64_t NextInterval(uint64_t now, uint64_t cost) const;

  std::unordered_map<const ThreadSlot*, Watch> watches_;
  std::vector<Watch*> wanted_;
  uint64_t scanned_at_ = 0, quick_until_ = 0, own_cpu_ = 0, usual_cost_ = 0;
  size_t threads_that_ran_ = 0;  // Since the previous scan.
  Channel* channel_ = nullptr;
  bool is_spooled_ = false;
  MergedStack stack_;
};

// The observer scans, and the supervisor takes over at the end. Each holds this lock.
constinit std::atomic<bool> scanning{false};
constinit Scanner* scanner = nullptr;

PendingEvent BlockedEvent(format::State state, uint64_t duration) {
  PendingEvent event(Kind::kBlocked);
  event.SetName("[blocked]");
  event.attributes.AddNumber(LabelTag::kApi, format::Api::kBlocked);
  event.attributes.AddNumber(LabelTag::kState, state);
  event.Set(Field::kDuration, duration);
  return event;
}

// A shell or a wrapper has one thread, and spends its life waiting for its children.
bool IsWrapper() {
  siginfo_t child;
  return LiveThreadCount() <= 1 &&
         Syscall(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) == 0;
}

void Scanner::Emit(const PendingEvent& event, const ThreadSlot& thread, pid_t tid, uint64_t time) {
  if (channel_ == nullptr) {
    channel_ = is_spooled_ ? TheRecorder()->AwaitChannel(ChannelUse::kSamples)
                           : TheRecorder()->NewMemoryChannel(ChannelUse::kSamples);
  }
  if (channel_ == nullptr) return CountLoss(format::Loss::kSamplesDropped);
  channel_->SetOwner(tid);
  ThreadAccount* account = thread_accounts.Find(thread);
  if (event.kind == Kind::kBlocked && account != nullptr) account->EmitStart(*channel_);
  channel_->Emit(event, time);
}

// A wait's begin must reach the trace before its end, which will be in another channel.
void Scanner::MoveToSpool() {
  if (channel_ != nullptr) TheRecorder()->Flush(Channel::kTimeout);
  channel_ = nullptr;
  is_spooled_ = true;
}

// Records the end of a wait, or lists the thread if it is worth a look.
void Scanner::Check(Watch& watch, ThreadSlot& thread, uint64_t now) {
  const pid_t tid = thread.tid;
  const ThreadAccount* account = tid != 0 ? thread_accounts.Find(thread) : nullptr;
  const uint64_t cpu = account != nullptr ? ThreadCpuNs(tid) : 0;
  const uint64_t began = account != nullptr ? account->call.began.load() : 0;
  const uint64_t in_hooks =
      account != nullptr ? account->call.earlier_time + (began != 0 ? now - began : 0) : 0;
  const bool is_new = tid != watch.tid, has_run = is_new || cpu != watch.cpu;
  const auto explained = static_cast<int64_t>(cpu - watch.cpu + in_hooks - watch.in_hooks);
  const bool is_explained =
      !is_new && explained > static_cast<int64_t>(now - scanned_at_) / 20 * 19;
  if (has_run) {
    if (tid != 0) {
      ++threads_that_ran_;
      UpgradeIfUnsampled(thread, cpu);
    }
    if (watch.recorded) {
      Emit(PendingEvent(Kind::kUnblocked), thread, watch.tid, watch.still_at_ticks);
    }
    watch = {.thread = &thread,
             .tid = tid,
             .cpu = cpu,
             .still_since = MonotonicNs(),
             .seen_until = is_new ? scanned_at_ : watch.seen_until};
  }
  watch.in_hooks = in_hooks;
  watch.is_in_hook = began != 0;
  if (watch.recorded) watch.still_at_ticks = Ticks();
  const bool is_wanted = watch.is_in_hook
                             ? !has_run && now - watch.still_since >= kStillFor - kMillisecond
                             : !is_explained;
  if (is_wanted && !watch.recorded && account != nullptr && gate.state == Gate::kOpen) {
    wanted_.push_back(&watch);
  } else {
    watch.seen_until = now;
  }
}

void Scanner::Look(Watch& watch, uint64_t now) {
  ThreadSlot& thread = *watch.thread;
  const uint64_t stands_for = now - std::exchange(watch.seen_until, now);
  const std::optional<BlockingCall> call = BlockingCall::Of(watch.tid);
  ThreadSampling* state = thread_sampling.Find(thread);
  if (!call || state == nullptr) return;
  const format::State named = thread_accounts.Find(thread)->call.state;
  PendingEvent event =
      BlockedEvent(watch.is_in_hook && named != format::State::kNone ? named : call->State(), 0);
  {
    // The thread cannot end, and so its stack cannot be unmapped, while we hold this lock.
    const SlotLock lock(*state);
    if (!state->running || thread.tid != watch.tid) return;
    stack_.AttachBlocked(event, thread.handle, call->registers, thread.stack);
  }
  if (!watch.is_in_hook) quick_until_ = now + kStaysQuickFor;
  watch.still_at_ticks = Ticks();
  event.Set(Field::kDuration, MonotonicNs() - watch.still_since);
  // If the thread has run meanwhile, what we read may be a mixture of two stacks.
  if (ThreadCpuNs(watch.tid) != watch.cpu) return;
  if (!watch.is_in_hook) event.Set(format::ThreadField::kFolded, stands_for);
  Emit(event, thread, watch.tid, watch.still_at_ticks);
  watch.recorded = true;
  watch.may_hang = call->MayHang();
  watch.awaits_lock = call->number == SYS_futex;
}

// Returns the shortest time for which any thread has been still.
uint64_t Scanner::WatchDormant(uint64_t now) const {
  uint64_t shortest_wait = kNever;
  bool hangs = false;
  for (const auto& [thread, watch] : watches_) {
    if (watch.tid == 0) continue;
    const uint64_t wait = now - std::min(watch.still_since, now);
    shortest_wait = std::min(shortest_wait, wait);
    hangs = hangs || (watch.may_hang && wait >= kHangAfter && (watch.awaits_lock || !IsWrapper()));
  }
  if (hangs) TheRecorder()->ActivateTentatively();
  return shortest_wait == kNever ? 0 : shortest_wait;
}

uint64_t Scanner::Scan() {
  if (!is_spooled_ && TheRecorder()->Active()) MoveToSpool();
  const uint64_t now = MonotonicNs();
  if (scanned_at_ == 0 || gate.state != Gate::kOpen) scanned_at_ = now - kScanInterval;
  wanted_.clear();
  threads_that_ran_ = 0;
  for (ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    Check(watches_[thread], *thread, now);
  }
  std::ranges::sort(wanted_, {}, &Watch::seen_until);
  wanted_.resize(std::min(wanted_.size(), kLooksPerScan));
  for (Watch* watch : wanted_) Look(*watch, now);
  scanned_at_ = now;

  const uint64_t own_cpu = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  const uint64_t cost = own_cpu - std::min(std::exchange(own_cpu_, own_cpu), own_cpu);
  usual_cost_ = (31 * usual_cost_ + cost) / 32;
  const uint64_t interval = NextInterval(now, cost);
  const uint64_t budget = interval * std::max<size_t>(threads_that_ran_, 1) / kTimePerCost;
  observer_percent = std::min(100 * usual_cost_ / budget, kMostObserverPercent);
  return interval;
}

uint64_t Scanner::NextInterval(uint64_t now, uint64_t cost) const {
  const bool is_thrifty = sample_periods.KeepsToBudget();
  const auto interval_for = [&](uint64_t percent) {
    return kTimePerCost * usual_cost_ * 100 / percent;
  };
  const uint64_t busy =
      std::clamp(is_thrifty ? interval_for(kUsualPercent) : 0, kScanInterval, 2 * kScanInterval);
  // An idle process is looked at less often, which still times each wait to a twentieth.
  const uint64_t usual = std::max(busy, is_spooled_ ? 0 : WatchDormant(now) / 20);
  if (now >= quick_until_) return usual;
  // An interval that followed from what this scan saw would favour some waits, and so would a
  // steady one, by keeping step with the program's loop.
  const uint64_t quick = std::clamp(interval_for(is_thrifty ? kMostObserverPercent : 100),
                                    kShortestInterval, kScanInterval);
  return quick / 2 + (MixWords(0, now, cost) >> 32) % quick;
}

void Scanner::Finish() {
  is_spooled_ = false;  // There is no time to wait for the writer.
  thread_accounts.ForEach([&](ThreadSlot& thread, ThreadAccount& account) {
    const pid_t tid = thread.tid;
    const uint64_t began = account.call.began;
    const Watch watch = std::exchange(watches_[&thread], {});
    if (watch.recorded && watch.tid == tid && watch.cpu == ThreadCpuNs(tid)) return;
    if (watch.recorded) {
      Emit(PendingEvent(Kind::kUnblocked), thread, watch.tid, watch.still_at_ticks);
    }
    // A thread that has been sampled since may have left the call by setcontext.
    if (tid == 0 || began == 0 || account.sampled_at > began + kMillisecond) return;
    PendingEvent event(Kind::kOsCall);
    event.SetName(account.call.name.load());
    event.attributes.AddNumber(LabelTag::kApi, format::Api::kPause);
    event.attributes.AddNumber(LabelTag::kState, account.call.state.load());
    event.Set(Field::kDuration, MonotonicNs() - began);
    Emit(event, thread, tid, Ticks());
  });
}

void WithScanner(auto use) {
  if (scanning.exchange(true)) return;
  try {
    if (scanner == nullptr) scanner = new Scanner;
    use(*scanner);
  } catch (const std::bad_alloc&) {
    CountLoss(format::Loss::kSamplesDropped);
  }
  scanning = false;
}

// Between captures the scan goes on, but only to see the ends of the waits that were recorded.
void ObserveThreads(uint64_t& due) {
  uint64_t interval = kScanInterval;
  WithScanner([&](Scanner& own) {
    if (captures_opened != 0 && OpenOrBetweenCaptures()) interval = own.Scan();
  });
  due = std::min(due, SteadyNs() + interval);
}

void StopObserving(format::Ending /*reason*/) {
  if (IsEnabled(Source::kCpu) && TheRecorder()->Active()) {
    WithScanner([](Scanner& own) { own.Finish(); });
  }
}

void ForgetScanner() {
  scanning = false;
  scanner = nullptr;
}

}  // namespace

constinit const SourceHooks kBlockedThreadHooks{
    .stop = StopObserving, .reset_in_child = ForgetScanner, .observe = ObserveThreads};

}  // namespace gpuprof
