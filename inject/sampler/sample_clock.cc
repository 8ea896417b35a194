#include "inject/sampler/sample_clock.h"

#include "inject/sampler/cpu_timers.h"
#include "inject/session/session.h"

namespace gpuprof {
namespace {

// After a sample, the thread runs for this many times its cost, however high the rate.
constexpr uint64_t kRestFactor = 3;
// Beside a perf event, the timer only finds the kernel's time, and fires once in so many periods of
// the first rate. It needs no interrupt of its own, so it slows down only once the perf event has.
constexpr uint64_t kPeriodsPerKernelSample = 3;
// What the kernel takes to enter a handler and to leave it, which MeasureInterrupt cannot include.
constexpr uint64_t kDeliveryNs = 2000;
// A thread then has to refill its caches and predictors. For PyTorch's training step that took as
// long again as the interrupt itself.
constexpr uint64_t kRefillFactor = 2;
// A perf event's timer is stopped and started at each switch of threads. In a virtual machine, so
// many switches took as long as one interrupt.
constexpr uint64_t kSwitchesPerInterrupt = 3;

constinit std::atomic<uint64_t> interrupt_ns{0};  // 0 until it is measured.
constinit bool perf_is_denied = false;

void StopTimer(ThreadSampling& state) {
  const int timer = state.timer.exchange(ThreadSampling::kNoTimer);
  if (timer != ThreadSampling::kNoTimer) StopCpuTimer(timer);
}

// A short program is spared that.
bool MustMeasure() { return interrupt_ns == 0 && sample_periods.KeepsToBudget(); }

// No period lowers what the switches cost, so a thread with many does without its perf event.
void ReviewSwitches(ThreadSampling& state, const ThreadAccount& account) {
  const uint64_t switches = account.Switches(), cpu = state.last_tick;
  const uint64_t cost = Excess(switches, std::exchange(state.switches_at_review, switches)) *
                        std::max(interrupt_ns.load(), kDeliveryNs) / kSwitchesPerInterrupt;
  const uint64_t budget = Excess(cpu, std::exchange(state.cpu_at_review, cpu)) / kTimePerCost;
  // The gap between the two limits keeps it from changing back and forth.
  const bool is_often = cost > budget / (state.switches_often ? 4 : 1);
  if (state.switches_often.exchange(is_often) != is_often)
    state.upgrade = ThreadSampling::kNotAsked;
}

// Returns null if the thread cannot have one.
void* NewPerfClock(pid_t tid, uint64_t period) {
  if (perf_is_denied) return nullptr;
  void* page = StartPerfClock(tid, period);
  if (page == nullptr) {
    perf_is_denied = errno == EACCES || errno == ENOSYS || errno == ENOENT;
    LogDebug({"sampling at the kernel's tick rate: perf_event_open: ", ErrorText(errno)});
  }
  return page;
}

}  // namespace

// The timer fires in the kernel's own tick, and so needs no interrupt.
uint64_t CostOfSignal(bool from_perf) {
  return kRefillFactor * (kDeliveryNs + (from_perf ? interrupt_ns.load() : 0));
}

// Most samples are too quick to need a rest. Wall time may include a wait for the CPU, so only then
// is the CPU clock asked.
void RestIfSlow(ThreadSampling& state, uint64_t wall_cost) {
  if ((kRestFactor + 1) * wall_cost <= state.period) return;
  const uint64_t done = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  state.resting_until = done + kRestFactor * std::min(wall_cost, Excess(done, state.last_tick));
}

// The budget is for the CPU time that the samples stand for.
void ReviewPeriod(ThreadSampling& state, const ThreadAccount& account) {
  if (sample_periods.MayGrow()) ReviewSwitches(state, account);
  const uint64_t period = state.period;
  const uint64_t budget =
      state.pace.Records() * period / kTimePerCost * (100 - observer_percent) / 100;
  if (const auto wanted = state.pace.Review(sample_periods, period, budget)) {
    state.wanted_period = *wanted;
    state.upgrade = ThreadSampling::kNotAsked;
  }
  if (MustMeasure() && TheRecorder()->Active()) TheRecorder()->RequestBackgroundWork();
}

void Disarm(ThreadSampling& state) {
  StopTimer(state);
  if (void* page = state.perf_page.exchange(nullptr)) StopPerfClock(page);
}

void MeasureInterruptIfDue() {
  if (MustMeasure()) interrupt_ns = std::max<uint64_t>(MeasureInterrupt(), 1);
}

SampleClock::SampleClock(pid_t tid, const ThreadSampling& state)
    : period_(state.wanted_period),
      keeps_to_timer_(state.switches_often && state.timer != ThreadSampling::kNoTimer &&
                      CpuTimersSpareSystemCalls()),
      perf_page_(keeps_to_timer_ ? nullptr : NewPerfClock(tid, period_)) {}

SampleClock::~SampleClock() {
  if (perf_page_ != nullptr) StopPerfClock(perf_page_);
}

bool SampleClock::Install(ThreadSampling& state) {
  void* page = std::exchange(perf_page_, nullptr);
  const bool has_perf = state.perf_page != nullptr;
  if (page == nullptr && (has_perf ? !keeps_to_timer_ : state.period == period_)) return false;
  state.period = period_;
  if (void* earlier = state.perf_page.exchange(page)) StopPerfClock(earlier);
  if (page != nullptr && !CpuTimersSpareSystemCalls()) StopTimer(state);
  if (const int timer = state.timer; timer != ThreadSampling::kNoTimer) {
    const uint64_t beside_perf = kPeriodsPerKernelSample * sample_periods.Shortest();
    SetCpuTimerPeriod(timer, page != nullptr ? std::max(beside_perf, period_) : period_);
  }
  return true;
}

}  // namespace gpuprof
