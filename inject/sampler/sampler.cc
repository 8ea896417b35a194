#include "inject/sampler/sampler.h"

#include "inject/accounting/pace.h"
#include "inject/accounting/thread_account.h"
#include "inject/python/runtime_state.h"
#include "inject/python/tasks.h"
#include "inject/sampler/cpu_timers.h"
#include "inject/sampler/sample_clock.h"
#include "inject/sampler/sample_signal.h"
#include "inject/sampler/sample_weight.h"
#include "inject/sampler/signal_mask.h"
#include "inject/sampler/signal_stack.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

// While the program uses our signal, the writer looks this often whether it still does. Otherwise
// the observer, which is awake anyway, watches the signal, and the writer only backs it up.
constexpr uint64_t kReviewInterval = 50 * kMillisecond, kBackUpInterval = kSecond;
// Timers outlast a capture by this long, so that short ones in a row need not each set them up.
constexpr uint64_t kLinger = kSecond;

constinit std::atomic<bool> sampling{false}, reclaimed{false};
constinit std::atomic<bool> was_reclaimed{false};                  // At the previous review.
constinit std::atomic<uint64_t> paused_at{0}, paused_at_ticks{0};  // paused_at is in SteadyNs.
constinit std::atomic<bool> is_reviewing{false};  // The writer knows that the signal is reclaimed.
constinit Channel* pause_channel = nullptr;       // Only the writer thread uses it.

void DisarmAll() {
  thread_sampling.ForEach([](ThreadSlot&, ThreadSampling& state) { Disarm(state); });
}

bool MaySignal() { return sampling && !reclaimed && SampleSignalIsFree(); }

void Arm(ThreadSlot& thread, ThreadSampling& state) {
  const SlotLock lock(state);
  if (!state.running || state.accounted_until != ThreadSampling::kNotCounting) return;
  state.accounted_until = ThreadCpuNs(thread.tid);
  if (reclaimed || state.timer != ThreadSampling::kNoTimer || state.perf_page != nullptr) return;
  state.period = state.wanted_period = sample_periods.Shortest();
  const int timer = StartCpuTimer(thread.tid, state.period);
  if (timer < 0) {
    StoreNotice({"some threads are not sampled: the system refused a timer, since ",
                 timer == -EAGAIN ? "there are too many. Raise `ulimit -i`"
                                  : "a seccomp filter or the kernel forbids timer_create"});
    return;
  }
  state.timer = timer;
  if (!MaySignal()) Disarm(state);
  if (!sampling) state.accounted_until = ThreadSampling::kNotCounting;
}

// Returns the thread's CPU time up to `now` that no record accounts for. The caller must record it.
uint64_t TakeCpuTime(ThreadSampling& state, uint64_t now) {
  const uint64_t since = state.accounted_until.exchange(ThreadSampling::kNotCounting);
  return now - std::min(since, now);
}

PendingEvent Unsampled(uint64_t cpu_ns) {
  PendingEvent event(Kind::kSample);
  event.Set(Field::kUnsampled, cpu_ns);
  return event;
}

// Returns whether the sample is in the channel.
bool EmitSample(ThreadAccount& account, const ucontext_t& context, const Weighed& sample,
                uint64_t now, uint64_t ticks) {
  Channel* channel = account.ChannelAt(now);
  if (channel == nullptr) return false;
  PendingEvent event(Kind::kSample);
  if (python::IsCollecting()) {
    event.attributes.AddNumber(LabelTag::kState, format::State::kGc);
  } else if (sample.is_in_kernel) {
    event.attributes.AddNumber(LabelTag::kState, format::State::kKernel);
  }
  if (sample.cpu) account.AttachReading(event, {now, *sample.cpu});
  if (MergedStack* stack = account.Stack()) {
    stack->AttachTo(event, &context, this_thread.slot->stack);
  }
  python::AttachServedTask(event);
  event.Set(Field::kDuration, sample.weight);
  if (sample.unsampled != 0) event.Set(Field::kUnsampled, sample.unsampled);
  return channel->Emit(event, ticks);
}

void OnSample(const ucontext_t& context, bool from_perf) {
  ThreadSlot* thread = this_thread.slot;
  ThreadAccount* account = this_account;
  Recorder* recorder = TheRecorder();
  if (thread == nullptr || account == nullptr || recorder == nullptr || gate.state != Gate::kOpen) {
    return;
  }
  // Only a thread with this state has the signal stack that a sample runs on.
  ThreadSampling& state = *thread_sampling.Find(*thread);
  const ErrnoGuard errno_guard;
  const uint64_t ticks = Ticks(), now = MonotonicNs(), cpu_at_most = account->CpuAtMost(now);
  account->sampled_at.store(now, std::memory_order_relaxed);
  const bool is_beside_perf = !from_perf && state.perf_page != nullptr;
  uint64_t since = state.accounted_until;
  if (since == ThreadSampling::kNotCounting) return;
  state.pace.Spend(CostOfSignal(from_perf));
  if (cpu_at_most < state.resting_until) {
    state.skipped_signals += is_beside_perf ? 0 : 1;
    return;
  }
  Weighed sample = from_perf        ? WeighPerfSignal(state, cpu_at_most, since)
                   : is_beside_perf ? WeighTimerBesidePerf(state, context, cpu_at_most, since)
                                    : WeighTimerSignal(state, context, since);
  if (sample.weight == 0) return;
  state.skipped_signals = 0;
  // A capture that has closed meanwhile has taken this time.
  if (!state.accounted_until.compare_exchange_strong(since,
                                                     since + sample.weight + sample.unsampled)) {
    return;
  }
  // A dropped sample's time is reported with the next, as unsampled.
  if (paused_at == 0 && state.unsampled != 0) sample.unsampled += state.unsampled.exchange(0);
  if (!EmitSample(*account, context, sample, now, ticks)) {
    state.unsampled += sample.weight + sample.unsampled;
  }

  const uint64_t wall_cost = MonotonicNs() - now;
  RestIfSlow(state, wall_cost);
  state.pace.Spend(wall_cost);
  if (!is_beside_perf && state.pace.CountRecord()) ReviewPeriod(state, *account);
  if (state.upgrade == ThreadSampling::kNotAsked && recorder->Active()) {
    state.upgrade = ThreadSampling::kAsked;
    recorder->RequestBackgroundWork();
  }
}

void ExplainReclaimed() {
  StoreNotice(
      {"CPU sampling stopped while the program used SIGURG, which sampling needs. That "
       "time is in [kernel or unsampled]"});
}

void OnReclaimed() {
  reclaimed = true;
  if (SessionIsOurs()) DisarmAll();
}

// Arms the threads again if the program no longer uses the signal, or else says that it does.
// Nothing is printed, since many utilities set a handler for every signal, and leave no trace.
void ReviewSignal() {
  if (sampling) CheckSampleSignal();
  if (!reclaimed || !sampling) return;
  if (!SampleSignalIsFree()) {
    // A handler that is removed at once costs no more than a few samples.
    if (was_reclaimed.exchange(true)) ExplainReclaimed();
    return;
  }
  reclaimed = was_reclaimed = false;
  thread_sampling.ForEach([](ThreadSlot& thread, ThreadSampling& state) {
    if (const pid_t tid = thread.tid) state.unsampled += TakeCpuTime(state, ThreadCpuNs(tid));
    state.upgrade = ThreadSampling::kNotAsked;
    Arm(thread, state);
  });
  if (!SampleSignalIsFree()) OnReclaimed();
}

// A handler that is installed behind our back gets our signals until this finds it.
void ObserveSignal(uint64_t& /*due*/) {
  if (!sampling || !TheRecorder()->Active()) return;
  CheckSampleSignal();
  if (reclaimed && !is_reviewing.exchange(true)) TheRecorder()->RequestBackgroundWork();
}

void Upgrade(ThreadSlot& thread, ThreadSampling& state, Recorder& recorder) {
  const pid_t tid = thread.tid;
  ThreadAccount* account = thread_accounts.Find(thread);
  if (account != nullptr && account->spooled_channel == nullptr) {
    account->spooled_channel = recorder.NewSpooledChannel(ChannelUse::kSamples);
  }
  if (tid == 0) return;
  SampleClock clock(tid, state);
  const SlotLock lock(state);
  if (!state.running || thread.tid != tid) return;
  if (clock.Install(state) && (reclaimed || gate.state == Gate::kShut)) Disarm(state);
}

void TidyAfterPause(Recorder& recorder) {
  const uint64_t linger_until = paused_at + kLinger;
  const bool lingers = SteadyNs() < linger_until;
  if (lingers) recorder.ScheduleBackgroundWork(linger_until);
  if (pause_channel == nullptr) pause_channel = recorder.NewChannelOnWriter(ChannelUse::kSamples);
  thread_sampling.ForEach([&](ThreadSlot& thread, ThreadSampling& state) {
    const SlotLock lock(state);
    if (!state.running) return;
    if (state.unsampled != 0 && pause_channel != nullptr) {
      pause_channel->SetOwner(thread.tid);
      pause_channel->Emit(Unsampled(state.unsampled.exchange(0)), paused_at_ticks);
    }
    if (lingers || sampling) return;
    Disarm(state);
    state.upgrade = ThreadSampling::kNotAsked;
  });
}

void DoBackgroundWork() {
  if (paused_at != 0) TidyAfterPause(*TheRecorder());
  ReviewSignal();
  const bool reviews = is_reviewing = sampling && reclaimed;
  if (sampling) {
    TheRecorder()->ScheduleBackgroundWork(SteadyNs() +
                                          (reviews ? kReviewInterval : kBackUpInterval));
  }
  if (!MaySignal()) return;
  MeasureInterruptIfDue();
  thread_sampling.ForEach([](ThreadSlot& thread, ThreadSampling& state) {
    auto asked = ThreadSampling::kAsked;
    if (MaySignal() && state.upgrade.compare_exchange_strong(asked, ThreadSampling::kAnswered)) {
      Upgrade(thread, state, *TheRecorder());
    }
  });
}

void Start() {
  if (!IsEnabled(Source::kCpu)) return ReturnSampleSignal();
  const Settings& settings = ThePlan().settings;
  sample_periods.Start(kSecond / settings.sample_hz, settings.sample_hz_may_fall);
  BorrowSampleSignal({OnSample, OnReclaimed});
  reclaimed = !SampleSignalIsFree();
}

void Open() {
  if (sample_periods.Shortest() == 0) return;
  sampling = true;
  thread_sampling.ForEach(Arm);
  if (TheRecorder()->Active()) TheRecorder()->RequestBackgroundWork();
}

void PauseSampling() {
  if (!sampling.exchange(false)) return;
  paused_at_ticks = Ticks();
  paused_at = SteadyNs();
  thread_sampling.ForEach([](ThreadSlot& thread, ThreadSampling& state) {
    const SlotLock lock(state);
    if (state.running) state.unsampled += TakeCpuTime(state, ThreadCpuNs(thread.tid));
  });
  TheRecorder()->RequestBackgroundWork();
}

void Stop(format::Ending reason) {
  const bool was_open = sampling.exchange(false), was_sampling = was_open || paused_at != 0;
  if (was_sampling) CheckSampleSignal();
  if (was_sampling && reclaimed && !SampleSignalIsFree()) ExplainReclaimed();
  // At exit the kernel deletes the timers faster than we could.
  if (reason != format::Ending::kExit) DisarmAll();
  // After a failure of this process's trace, a forked child may still record.
  if (reason == format::Ending::kTimer) ReturnSampleSignal();
  Recorder* recorder = TheRecorder();
  if (!was_sampling || recorder == nullptr || !recorder->Active()) return;
  Channel* channel = recorder->NewMemoryChannel(ChannelUse::kSamples);
  if (channel == nullptr) return;
  thread_sampling.ForEach([&](ThreadSlot& thread, ThreadSampling& state) {
    const pid_t tid = thread.tid;
    if (tid == 0) return;
    PendingEvent event =
        Unsampled(TakeCpuTime(state, ThreadCpuNs(tid)) + state.unsampled.exchange(0));
    channel->SetOwner(tid);
    if (ThreadAccount* account = thread_accounts.Find(thread); account != nullptr && was_open) {
      account->EmitStart(*channel);
      account->AttachReadingFromOutside(event, tid);
    }
    channel->Emit(event, Ticks());
  });
}

void ResetForNewThread(ThreadSampling& state) {
  state.upgrade = ThreadSampling::kNotAsked;
  state.accounted_until = ThreadSampling::kNotCounting;
  state.unsampled = state.last_tick = state.resting_until = state.skipped_signals = 0;
  state.period = state.wanted_period = state.period_of_last_sample = sample_periods.Shortest();
  state.pace = {};
  state.switches_often = false;
  state.switches_at_review = state.cpu_at_review = 0;
}

void ThreadBegins(ThreadSlot& thread) {
  ThreadSampling* state = thread_sampling.FindOrCreate(thread);
  if (state == nullptr) return (void)StoreNotice({"some threads are not sampled: out of memory"});
  ResetForNewThread(*state);
  PrepareSignalStack(*state);
  HideInheritedBlock();
  state->running = true;
  if (sampling) Arm(thread, *state);
}

void ThreadEnds(ThreadSlot& thread) {
  if (thread_sampling.Find(thread) == nullptr) return;
  ThreadSampling& state = *thread_sampling.Find(thread);
  {
    const SlotLock lock(state);
    state.running = false;
    Disarm(state);
  }
  ReleaseSignalStack(state);
  ForgetBlock();
  const auto now = ThreadAccount::Clocks::Read();
  const uint64_t rest = TakeCpuTime(state, now.cpu) + state.unsampled.exchange(0);
  ThreadAccount* account = thread_accounts.Find(thread);
  if (rest == 0 || !(sampling || BetweenCaptures()) || TheRecorder() == nullptr ||
      account == nullptr) {
    return;
  }
  if (Channel* channel = account->LastChannel()) {
    PendingEvent event = Unsampled(rest);
    if (sampling) account->AttachReading(event, now);
    channel->Emit(event, Ticks());
    UndefineThread(thread, *channel);
    channel->Emit(PendingEvent(Kind::kThreadGone), Ticks());
  }
}

// Timers and perf events stay with the parent.
void ResetInChild() {
  sampling = is_reviewing = false;
  sample_periods.ResetInChild();
  paused_at = 0;
  pause_channel = nullptr;
  thread_sampling.ForEach([](ThreadSlot& thread, ThreadSampling& state) {
    ResetForNewThread(state);
    state.timer = ThreadSampling::kNoTimer;
    state.perf_page = nullptr;
    state.locked = false;
    state.running = &thread == this_thread.slot;
  });
}

}  // namespace

void UpgradeIfUnsampled(const ThreadSlot& thread, uint64_t cpu) {
  ThreadSampling* state = thread_sampling.Find(thread);
  if (state == nullptr || state->upgrade != ThreadSampling::kNotAsked) return;
  const bool is_overdue = Excess(cpu, state->accounted_until) > state->period + kTimerLateness;
  if (!is_overdue || !MaySignal() || !TheRecorder()->Active()) return;
  state->upgrade = ThreadSampling::kAsked;
  TheRecorder()->RequestBackgroundWork();
}

constinit const SourceHooks kSamplerHooks{.start = Start,
                                          .open = Open,
                                          .pause = PauseSampling,
                                          .stop = Stop,
                                          .reset_in_child = ResetInChild,
                                          .background_work = DoBackgroundWork,
                                          .dormant_work = [](uint64_t&) { ReviewSignal(); },
                                          .observe = ObserveSignal,
                                          .thread_begins = ThreadBegins,
                                          .thread_ends = ThreadEnds};

}  // namespace gpuprof
