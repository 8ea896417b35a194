#include "inject/sampler/sampler.h"

#include <bit>

#include "inject/sampler/cpu_timers.h"
#include "inject/sampler/sample_signal.h"
#include "inject/sampler/signal_mask.h"
#include "inject/sampler/signal_stack.h"
#include "inject/session/session.h"
#include "inject/session/threads.h"
#include "inject/stacks/merged_stack.h"

namespace gpuprof {
namespace {

// A timer is checked only at kernel ticks, and a thread that shares its core can miss several.
constexpr uint64_t kTimerLateness = 40 * kMillisecond;
// After a sample, the thread runs for this many times its cost, however high the rate.
constexpr uint64_t kRestFactor = 3;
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
uint64_t TakeCpuTime(ThreadSampling& state, uint64_t now, bool keep_counting) {
  uint64_t since = state.accounted_until;
  const uint64_t next = keep_counting ? now : ThreadSampling::kNotCounting;
  while (since != ThreadSampling::kNotCounting &&
         !state.accounted_until.compare_exchange_weak(since, next)) {
  }
  return now - std::min(since, now);
}

// The channel for a thread's samples. Only that thread may call this. Async-signal-safe.
Channel* ChannelOf(ThreadSlot& thread, ThreadSampling& state, Recorder& recorder) {
  Channel* channel = state.spooled_channel;
  if (channel == nullptr && state.memory_channel == nullptr) {
    state.memory_channel = recorder.NewMemoryChannel(ChannelUse::kSamples);
  }
  if (channel == nullptr) channel = state.memory_channel;
  if (channel == nullptr) {
    CountLoss(format::Loss::kSamplesDropped);
  } else {
    channel->SetOwner(thread.tid);
  }
  return channel;
}

void EmitUnsampled(Channel& channel, uint64_t cpu_ns, uint64_t time = Ticks()) {
  PendingEvent event(Kind::kSample);
  event.Set(Field::kUnsampled, cpu_ns);
  channel.Emit(event, time);
}

void OnSample(const ucontext_t& context, bool from_perf) {
  ThreadSlot* thread = this_thread.slot;
  Recorder* recorder = TheRecorder();
  if (thread == nullptr || recorder == nullptr || gate.state != Gate::kOpen) return;
  // Only a thread with this state has the signal stack that a sample runs on.
  ThreadSampling& state = *thread_sampling.Find(*thread);
  const uint64_t cpu = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  if (cpu < state.resting_until) {
    ++state.skipped_signals;
    return;
  }
  const ErrnoGuard errno_guard;
  const uint64_t time = Ticks();
  Channel* channel = ChannelOf(*thread, state, *recorder);
  if (channel == nullptr) return;

  // A signal stands for one period. Time beyond that went where no signal comes, mostly to system
  // calls, and to charge it to this stack would be a guess.
  const uint64_t elapsed = TakeCpuTime(state, cpu, true);
  const uint64_t signals = std::exchange(state.skipped_signals, 0) + 1;
  const uint64_t expected = signals * (from_perf ? period_ns : period_ns + kTimerLateness);
  const uint64_t weight = elapsed < expected + period_ns / 2 ? elapsed : expected;

  const ThreadName name = ThreadName::Current();
  if (name != std::bit_cast<ThreadName>(state.name)) {
    std::memcpy(state.name, name.text, sizeof state.name);
    name.EmitTo(*channel);
  }
  MergedStack stack;
  PendingEvent event(Kind::kSample);
  stack.AttachTo(event, &context, thread->stack);
  event.Set(Field::kDuration, weight);
  const uint64_t earlier = paused_at == 0 ? state.unsampled.exchange(0) : 0;
  if (earlier + elapsed > weight) event.Set(Field::kUnsampled, earlier + elapsed - weight);
  // A dropped sample's time is reported with the next, as unsampled.
  if (weight == 0 || !channel->Emit(event, time)) {
    state.unsampled += earlier;
    uint64_t expected_reading = cpu;
    state.accounted_until.compare_exchange_strong(expected_reading, cpu - elapsed);
  }

  if (state.upgrade == ThreadSampling::kNotAsked && recorder->Active()) {
    state.upgrade = ThreadSampling::kAsked;
    recorder->RequestBackgroundWork();
  }
  const uint64_t done = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  state.resting_until = done + kRestFactor * (done - cpu);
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
    if (const pid_t tid = thread.tid)
      state.unsampled += TakeCpuTime(state, ThreadCpuNs(tid), false);
    state.upgrade = ThreadSampling::kNotAsked;
    Arm(thread, state);
  });
  if (!SampleSignalIsFree()) OnReclaimed();
}

void Upgrade(ThreadSlot& thread, ThreadSampling& state, Recorder& recorder) {
  const pid_t tid = thread.tid;
  if (state.spooled_channel == nullptr) {
    state.spooled_channel = recorder.NewSpooledChannel(ChannelUse::kSamples);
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
  Disarm(state);
  state.perf_page = page;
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
      EmitUnsampled(*pause_channel, state.unsampled.exchange(0), paused_at_ticks);
    }
    if (lingers || sampling) return;
    Disarm(state);
    state.upgrade = ThreadSampling::kNotAsked;
  });
}

void DoBackgroundWork() {
  if (paused_at != 0) TidyAfterPause(*TheRecorder());
  ReviewSignal();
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
}

void PauseSampling() {
  if (!sampling.exchange(false)) return;
  paused_at_ticks = Ticks();
  paused_at = SteadyNs();
  thread_sampling.ForEach([](ThreadSlot& thread, ThreadSampling& state) {
    const SlotLock lock(state);
    if (state.running) state.unsampled += TakeCpuTime(state, ThreadCpuNs(thread.tid), false);
  });
  TheRecorder()->RequestBackgroundWork();
}

void Stop(format::Ending reason) {
  const bool was_sampling = sampling.exchange(false) || paused_at != 0;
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
    const uint64_t rest = TakeCpuTime(state, ThreadCpuNs(tid), false) + state.unsampled.exchange(0);
    if (rest == 0) return;
    channel->SetOwner(tid);
    EmitUnsampled(*channel, rest);
  });
}

void ResetForNewThread(ThreadSampling& state) {
  state.upgrade = ThreadSampling::kNotAsked;
  state.accounted_until = ThreadSampling::kNotCounting;
  state.unsampled = state.resting_until = state.skipped_signals = 0;
  state.name[0] = '\0';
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
  const uint64_t rest = TakeCpuTime(state, KernelClockNs(CLOCK_THREAD_CPUTIME_ID), false) +
                        state.unsampled.exchange(0);
  Recorder* recorder = TheRecorder();
  if (rest == 0 || !(sampling || BetweenCaptures()) || recorder == nullptr) return;
  if (Channel* channel = ChannelOf(thread, state, *recorder)) {
    EmitUnsampled(*channel, rest);
    UndefineThread(thread, *channel);
    channel->Emit(PendingEvent(Kind::kThreadGone), Ticks());
  }
}

// Timers, perf events and channels all stay with the parent.
void ResetInChild() {
  sampling = false;
  paused_at = 0;
  pause_channel = nullptr;
  thread_sampling.ForEach([](ThreadSlot& thread, ThreadSampling& state) {
    ResetForNewThread(state);
    state.timer = ThreadSampling::kNoTimer;
    state.perf_page = nullptr;
    state.spooled_channel = state.memory_channel = nullptr;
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
