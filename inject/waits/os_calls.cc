#include "inject/waits/os_calls.h"

#include <sys/resource.h>

#include "collector/base/own_stack.h"
#include "inject/accounting/pace.h"
#include "inject/accounting/thread_account.h"
#include "inject/session/capture.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

using format::ThreadField;
using Clocks = ThreadAccount::Clocks;
constexpr auto kRelaxed = std::memory_order_relaxed;

// A call that returns sooner has not left the CPU and come back, and is left to the samples.
constexpr uint64_t kShortestSleep = 2000;
// A call gets the time off the CPU since the last reading of the clocks. So they are read before it
// if that is older than this, which grows with an automatic period, or if earlier calls may have
// slept for so long since. Either way, reading costs under a hundredth of that time.
constexpr uint64_t kReadingLasts = 200'000, kReadingLastsInCalls = 100'000;
// Samples pay for a thread's time outside these calls, so that adds little to the calls' budget.
constexpr uint64_t kOtherTimeDivisor = 10;

constinit bool has_osrt = false;
constinit uint64_t threshold_ns = 0;
constinit PeriodRange wait_periods;
constinit std::atomic<uint64_t> opened_at{0};

GPROF_THREAD_LOCAL Clocks latest_reading{};
GPROF_THREAD_LOCAL std::optional<uint64_t> switches_at_reading;
GPROF_THREAD_LOCAL uint64_t in_calls_since_reading = 0;
GPROF_THREAD_LOCAL uint64_t unrecorded_ns = 0;  // Short calls' time, modulo the period.

// A thread's period, which changes at the automatic rate.
struct WaitPace {
  uint64_t Period() const { return period != 0 ? period : wait_periods.Shortest(); }

  // For a record that a longer period might have saved, of a call that ended at `ended`.
  void CountRecord(uint64_t ended) {
    pace.Spend(MonotonicNs() - ended);
    if (!pace.CountRecord()) return;
    const uint64_t elapsed = ended - std::max(std::exchange(reviewed_at, ended), opened_at.load());
    const uint64_t time = std::exchange(in_calls, 0) + elapsed / kOtherTimeDivisor;
    period = pace.Review(wait_periods, Period(), time / kTimePerCost).value_or(Period());
    reading_lasts = kReadingLasts * period / wait_periods.Shortest();
  }

  Pace pace;
  uint64_t period = 0, reading_lasts = kReadingLasts;
  uint64_t reviewed_at = 0, in_calls = 0;  // The latter is the time in them since then.
};
GPROF_THREAD_LOCAL WaitPace wait_pace;

bool SamplesWaits() { return wait_periods.Shortest() != 0; }  // They are part of `cpu`.

// Only the wait that a task ends tells which request a pool's thread works for next. The same task
// counts again after a while, since a later one may have got its number.
bool IsNewHandOver(python::Task task, uint64_t now) {
  static GPROF_THREAD_LOCAL python::Task latest_task = 0;
  static GPROF_THREAD_LOCAL uint64_t latest_at = 0;
  if (task == 0 || (task == latest_task && now - latest_at < wait_periods.Shortest())) return false;
  latest_task = task;
  latest_at = now;
  return true;
}

// A thread that has kept its CPU since the last reading has no switch to count.
[[gnu::noinline]] void ReadBeforeCall(uint64_t now) {
  const uint64_t earlier_lag = latest_reading.Lag();
  latest_reading = {now, KernelClockNs(CLOCK_THREAD_CPUTIME_ID)};
  in_calls_since_reading = 0;
  if (!switches_at_reading || latest_reading.Lag() >= earlier_lag + kShortestSleep) {
    rusage usage;
    const bool is_read = Syscall(SYS_getrusage, RUSAGE_THREAD, &usage) == 0;
    switches_at_reading = is_read ? std::optional<uint64_t>(usage.ru_nvcsw) : std::nullopt;
  }
  wait_pace.pace.Spend(MonotonicNs() - now);
}

// The program's first events create the trace, which a shell's waits must not.
Channel* ChannelForCall(ThreadAccount& account, bool is_osrt, uint64_t now) {
  Channel* own = SamplesWaits() ? account.ChannelAt(now) : nullptr;
  if (!is_osrt && !this_thread.feeds_others) return own;
  return this_thread.events != nullptr ? this_thread.events
                                       : OpenEventChannel(Activation::kBySupervisor);
}

void StartOsCalls() {
  has_osrt = IsEnabled(Source::kOsrt);
  const Settings& settings = ThePlan().settings;
  threshold_ns = settings.osrt_threshold_ns;
  if (IsEnabled(Source::kCpu)) {
    wait_periods.Start(kSecond / settings.sample_hz, settings.sample_hz_may_fall);
  }
}

void StartTiming() {
  if (captures_opened == 0) opened_at = MonotonicNs();
  timing_os_calls = has_osrt || SamplesWaits();
}

void StopTiming() { timing_os_calls = false; }

void ResetOsCallsInChild() {
  StopTiming();
  latest_reading = {};
  switches_at_reading.reset();
  wait_pace = {};
  wait_periods.ResetInChild();
}

}  // namespace

constinit const SourceHooks kOsCallHooks{
    .start = StartOsCalls,
    .open = StartTiming,
    .pause = StopTiming,
    .stop = [](format::Ending) { StopTiming(); },
    .reset_in_child = ResetOsCallsInChild,
    .thread_ends =
        [](ThreadSlot& thread) {
          NoteSignalBy(thread.tid, reinterpret_cast<const void*>(thread.handle.load()));
        }};

OsCall::OsCall(const char* name, format::State state)
    : name_(name), state_(state), began_(MonotonicNs()) {
  ThreadAccount* account = this_account;
  const bool is_sampled = account != nullptr && SamplesWaits();
  if (is_sampled && (began_ - latest_reading.wall >= wait_pace.reading_lasts ||
                     in_calls_since_reading >= kReadingLastsInCalls)) {
    ReadBeforeCall(began_);
  }
  lag_ = latest_reading.Lag();
  switches_ = switches_at_reading;
  if (!is_sampled) return;
  account->call.name.store(name, kRelaxed);
  account->call.state.store(state, kRelaxed);
  account->call.began.store(began_, std::memory_order_release);
}

void OsCall::End(const Awaited& awaited) const {
  ThreadAccount* account = this_account;
  if (account == nullptr) return;
  const uint64_t ended = MonotonicNs();
  const uint64_t duration = ended - std::max(began_, opened_at.load(kRelaxed));
  account->call.began.store(0, kRelaxed);
  account->call.earlier_time.store(account->call.earlier_time.load(kRelaxed) + duration, kRelaxed);
  in_calls_since_reading += duration;

  // MPI may yield thousands of times in one of its calls.
  const bool delays_others = this_thread.feeds_others && state_ != format::State::kRunnable;
  const bool is_exact = (has_osrt || delays_others) && duration >= threshold_ns;
  if (is_exact || (SamplesWaits() && IsNewHandOver(awaited.SignallingTask(), ended))) {
    return Record(duration, 0, awaited);
  }
  if (!SamplesWaits() || duration < kShortestSleep) return;
  wait_pace.in_calls += duration;
  const uint64_t period = wait_pace.Period();
  if (duration < period) {
    unrecorded_ns += duration;
    if (unrecorded_ns < period) return;
    unrecorded_ns -= period;
  }
  Record(duration, period - std::min(duration, period), awaited);
  wait_pace.CountRecord(ended);
}

[[gnu::noinline]] void OsCall::Record(uint64_t duration, uint64_t folded,
                                      const Awaited& awaited) const {
  const uint64_t end_ticks = Ticks();
  const Clocks now = Clocks::Read();
  ThreadSlot* thread = this_thread.slot;
  if (thread == nullptr || !OpenOrBetweenCaptures() || !SessionIsOurs()) return;
  const uint64_t off_cpu = now.Lag() - std::min(lag_, now.Lag());
  latest_reading = now;
  in_calls_since_reading = 0;
  const ErrnoGuard errno_guard;
  const arch::FrameRegisters here = arch::CurrentRegisters();
  OnOwnStack([&] {
    ThreadAccount& account = *this_account;
    const bool is_osrt = has_osrt && duration >= threshold_ns;
    Channel* channel = ChannelForCall(account, is_osrt, now.wall);
    if (channel == nullptr) return;
    PendingEvent event(Kind::kOsCall);
    event.SetName(name_);
    event.attributes.AddNumber(LabelTag::kApi,
                               is_osrt ? format::Api::kOsRuntime : format::Api::kPause);
    // A call that lost its CPU and never slept was waiting only for a core.
    switches_at_reading = SamplesWaits() ? account.AttachReading(event, now) : std::nullopt;
    const bool never_slept = switches_ && switches_ == switches_at_reading;
    const bool was_preempted = never_slept && 2 * off_cpu >= duration;
    const format::State state = was_preempted ? format::State::kRunnable : state_;
    if (state != format::State::kNone) event.attributes.AddNumber(LabelTag::kState, state);
    event.Set(Field::kDuration, duration);
    awaited.AttachTo(event);
    if (SamplesWaits()) {
      event.Set(ThreadField::kCpu, duration - std::min(off_cpu, duration));
      if (folded != 0) event.Set(ThreadField::kFolded, folded);
    }
    if (MergedStack* stack = account.Stack()) stack->AttachFrom(event, here, thread->stack);
    channel->Emit(event, end_ticks);
  });
}

}  // namespace gpuprof
