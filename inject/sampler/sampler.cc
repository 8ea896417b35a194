#include "inject/sampler/sampler.h"

#include "inject/accounting/thread_account.h"
#include "inject/python/runtime_state.h"
#include "inject/sampler/cpu_timers.h"
#include "inject/sampler/kernel_entry.h"
#include "inject/sampler/sample_signal.h"
#include "inject/sampler/signal_mask.h"
#include "inject/sampler/signal_stack.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

// A timer is checked only at kernel ticks, and a thread that shares its core can miss several.
constexpr uint64_t kTimerLateness = 40 * kMillisecond;
// After a sample, the thread runs for this many times its cost, however high the rate.
constexpr uint64_t kRestFactor = 3;
// Beside a perf event, the timer only finds the kernel's time, and fires once in so many periods.
constexpr uint64_t kPeriodsPerKernelSample = 3;
// CPU time waits for a kernel sample until there is this much. Delivering our own signals is among
// it, and no sample ever falls there.
constexpr uint64_t kMostUnplaced = 20 * kMillisecond;
// A handler that is installed behind our back gets our signals until the next review.
constexpr uint64_t kReviewInterval = 50 * kMillisecond;
// Timers outlast a capture by this long, so that short ones in a row need not each set them up.
constexpr uint64_t kLinger = kSecond;

constinit uint64_t period_ns = 0;  // 0 when this source is off.
constinit std::atomic<bool> sampling{false}, reclaimed{false};
constinit std::atomic<bool> was_reclaimed{false};                  // At the previous review.
constinit std::atomic<uint64_t> paused_at{0}, paused_at_ticks{0};  // paused_at is in SteadyNs.
// Only the writer thread uses these two.
constinit bool perf_is_denied = false;
constinit Channel* pause_channel = nullptr;

void StopTimer(ThreadSampling& state) {
  const int timer = state.timer.exchange(ThreadSampling::kNoTimer);
  if (timer != ThreadSampling::kNoTimer) StopCpuTimer(timer);
}

// Async-signal-safe.
void Disarm(ThreadSampling& state) {
  StopTimer(state);
  if (void* page = state.perf_page.exchange(nullptr)) StopPerfClock(page);
}

void DisarmAll() {
  thread_sampling.ForEach([](ThreadSlot&, ThreadSampling& state) { Disarm(state); });
}

bool MaySignal() { return sampling && !reclaimed && SampleSignalIsFree(); }

void Arm(ThreadSlot& thread, ThreadSampling& state) {
  const SlotLock lock(state);
  if (!state.running || state.accounted_until != ThreadSampling::kNotCounting) return;
  state.accounted_until = ThreadCpuNs(thread.tid);
  if (reclaimed || state.timer != ThreadSampling::kNoTimer || state.perf_page != nullptr) return;
  const int timer = StartCpuTimer(thread.tid, period_ns);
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

// What one signal stands for.
struct Weighed {
  uint64_t weight = 0, unsampled = 0;
  bool is_in_kernel = false;
  std::optional<uint64_t> cpu;  // The thread's CPU clock, if it had to be read.
};

uint64_t Distance(uint64_t a, uint64_t b) { return a > b ? a - b : b - a; }
uint64_t Excess(uint64_t a, uint64_t b) { return a - std::min(a, b); }

// A perf signal comes a period of CPU time after the last. If as much wall time has passed, the
// thread was neither in the kernel nor off the CPU, and no clock need be read.
Weighed WeighPerfSignal(ThreadSampling& state, uint64_t cpu_at_most, uint64_t since) {
  Weighed sample;
  const uint64_t periods = (state.skipped_signals + 1) * period_ns;
  state.last_tick += periods;
  if (Distance(cpu_at_most, state.last_tick) > period_ns / 4) {
    sample.cpu = state.last_tick = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  }
  const uint64_t elapsed = Excess(state.last_tick, since);
  sample.weight = elapsed < periods + period_ns / 2 ? elapsed : periods;
  const uint64_t kept = state.timer != ThreadSampling::kNoTimer ? kMostUnplaced : 0;
  sample.unsampled = Excess(elapsed - sample.weight, kept);
  return sample;
}

// A perf event is silent in the kernel. The periods that it has missed go to the next timer signal
// that falls there.
Weighed WeighTimerBesidePerf(ThreadSampling& state, const ucontext_t& context, uint64_t cpu_at_most,
                             uint64_t since) {
  const bool missed_latest = cpu_at_most > state.last_tick + period_ns;
  if (cpu_at_most < since + period_ns || !WasInKernel(context, missed_latest)) return {};
  const uint64_t cpu = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  state.last_tick += Excess(cpu, state.last_tick) / period_ns * period_ns;
  return {.weight = Excess(state.last_tick, since), .is_in_kernel = true, .cpu = cpu};
}

// A timer signal is held back only while its thread is in the kernel. Otherwise, time beyond what
// it stands for went where no signal comes, and to charge it to this stack would be a guess.
Weighed WeighTimerSignal(ThreadSampling& state, const ucontext_t& context, uint64_t since) {
  state.last_tick = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  const uint64_t elapsed = Excess(state.last_tick, since);
  const bool is_in_kernel = WasInKernel(context, false);
  const uint64_t most = (state.skipped_signals + 1) * (period_ns + kTimerLateness);
  const uint64_t weight = is_in_kernel ? elapsed : std::min(elapsed, most);
  return {weight, elapsed - weight, is_in_kernel, state.last_tick};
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
  event.Set(Field::kDuration, sample.weight);
  if (sample.unsampled != 0) event.Set(Field::kUnsampled, sample.unsampled);
  return channel->Emit(event, ticks);
}

// Most samples are too quick to need a rest. Wall time may include a wait for the CPU, so only then
// is the CPU clock asked.
void RestIfSlow(ThreadSampling& state, uint64_t began) {
  const uint64_t wall_cost = MonotonicNs() - began;
  if ((kRestFactor + 1) * wall_cost <= period_ns) return;
  const uint64_t done = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  state.resting_until = done + kRestFactor * std::min(wall_cost, Excess(done, state.last_tick));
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

  if (state.upgrade == ThreadSampling::kNotAsked && recorder->Active()) {
    state.upgrade = ThreadSampling::kAsked;
    recorder->RequestBackgroundWork();
  }
  RestIfSlow(state, now);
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

void Upgrade(ThreadSlot& thread, ThreadSampling& state, Recorder& recorder) {
  const pid_t tid = thread.tid;
  ThreadAccount* account = thread_accounts.Find(thread);
  if (account != nullptr && account->spooled_channel == nullptr) {
    account->spooled_channel = recorder.NewSpooledChannel(ChannelUse::kSamples);
  }
  if (perf_is_denied || tid == 0) return;
  void* page = StartPerfClock(tid, period_ns);
  if (page == nullptr) {
    perf_is_denied = errno == EACCES || errno == ENOSYS || errno == ENOENT;
    LogDebug({"sampling at the kernel's tick rate: perf_event_open: ", ErrorText(errno)});
    return;
  }
  const SlotLock lock(state);
  if (!state.running || thread.tid != tid) return StopPerfClock(page);
  if (void* earlier = state.perf_page.exchange(page)) StopPerfClock(earlier);
  if (!CpuTimersSpareSystemCalls()) StopTimer(state);
  if (const int timer = state.timer; timer != ThreadSampling::kNoTimer) {
    SetCpuTimerPeriod(timer, kPeriodsPerKernelSample * period_ns);
  }
  if (reclaimed || gate.state == Gate::kShut) Disarm(state);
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
  if (sampling) TheRecorder()->ScheduleBackgroundWork(SteadyNs() + kReviewInterval);
  if (!MaySignal()) return;
  thread_sampling.ForEach([](ThreadSlot& thread, ThreadSampling& state) {
    auto asked = ThreadSampling::kAsked;
    if (MaySignal() && state.upgrade.compare_exchange_strong(asked, ThreadSampling::kAnswered)) {
      Upgrade(thread, state, *TheRecorder());
    }
  });
}

void Start() {
  if (!IsEnabled(Source::kCpu)) return ReturnSampleSignal();
  period_ns = kSecond / ThePlan().settings.sample_hz;
  BorrowSampleSignal({OnSample, OnReclaimed});
  reclaimed = !SampleSignalIsFree();
}

void Open() {
  if (period_ns == 0) return;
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
  sampling = false;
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

constinit const SourceHooks kSamplerHooks{.start = Start,
                                          .open = Open,
                                          .pause = PauseSampling,
                                          .stop = Stop,
                                          .reset_in_child = ResetInChild,
                                          .background_work = DoBackgroundWork,
                                          .dormant_work = [](uint64_t&) { ReviewSignal(); },
                                          .thread_begins = ThreadBegins,
                                          .thread_ends = ThreadEnds};

}  // namespace gpuprof
