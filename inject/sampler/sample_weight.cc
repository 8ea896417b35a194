#include "inject/sampler/sample_weight.h"

#include <utility>

#include "inject/sampler/kernel_entry.h"

namespace gpuprof {
namespace {

// CPU time waits for a kernel sample until there is this much, and so many periods. Delivering our
// own signals is among it, and no sample ever falls there.
constexpr uint64_t kMostUnplaced = 20 * kMillisecond, kMostUnplacedPeriods = 6;
// The most time off the CPU that a perf signal leaves for a later one to find.
constexpr uint64_t kMostUnread = 250'000;

uint64_t Distance(uint64_t a, uint64_t b) { return a > b ? a - b : b - a; }

}  // namespace

// A perf signal comes a period of CPU time after the last. If as much wall time has passed, the
// thread was neither in the kernel nor off the CPU, and no clock need be read.
Weighed WeighPerfSignal(ThreadSampling& state, uint64_t cpu_at_most, uint64_t since) {
  Weighed sample;
  const uint64_t period = state.period, periods = (state.skipped_signals + 1) * period;
  // What a timer missed before a thread's first sample is not the kernel's.
  const bool may_be_kernel = state.timer != ThreadSampling::kNoTimer && state.last_tick != 0;
  state.last_tick += periods;
  if (Distance(cpu_at_most, state.last_tick) > std::min(period / 4, kMostUnread)) {
    sample.cpu = state.last_tick = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  }
  const uint64_t elapsed = Excess(state.last_tick, since);
  // A new event began at some time in a period of the one before it.
  const uint64_t earlier = std::exchange(state.period_of_last_sample, period);
  const uint64_t most = periods + period / 2 + (earlier != period ? earlier : 0);
  sample.weight = elapsed < most ? elapsed : periods;
  const uint64_t kept = std::max(kMostUnplaced, kMostUnplacedPeriods * period);
  sample.unsampled = Excess(elapsed - sample.weight, may_be_kernel ? kept : 0);
  return sample;
}

// A perf event is silent in the kernel. The periods that it has missed go to the next timer signal
// that falls there.
Weighed WeighTimerBesidePerf(ThreadSampling& state, const ucontext_t& context, uint64_t cpu_at_most,
                             uint64_t since) {
  const uint64_t period = state.period;
  const bool missed_latest = cpu_at_most > state.last_tick + period;
  if (cpu_at_most < since + period || !WasInKernel(context, missed_latest)) return {};
  const uint64_t cpu = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  state.last_tick += Excess(cpu, state.last_tick) / period * period;
  return {.weight = Excess(state.last_tick, since), .is_in_kernel = true, .cpu = cpu};
}

// A timer signal is held back only while its thread is in the kernel. Otherwise, time beyond what
// it stands for went where no signal comes, and to charge it to this stack would be a guess.
Weighed WeighTimerSignal(ThreadSampling& state, const ucontext_t& context, uint64_t since) {
  state.last_tick = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
  const uint64_t elapsed = Excess(state.last_tick, since);
  const bool is_in_kernel = WasInKernel(context, false);
  const uint64_t most = (state.skipped_signals + 1) * (state.period + kTimerLateness);
  const uint64_t weight = is_in_kernel ? elapsed : std::min(elapsed, most);
  return {weight, elapsed - weight, is_in_kernel, state.last_tick};
}

}  // namespace gpuprof
