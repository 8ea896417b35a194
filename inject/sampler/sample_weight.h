// How much of a thread's CPU time one signal stands for.
//
// All of it is async-signal-safe, and is for the thread itself. `since` is the CPU time up to which
// records account for the thread, and `cpu_at_most` bounds the present one without a system call.
#pragma once

#include <ucontext.h>

#include <optional>

#include "inject/sampler/thread_sampling.h"

namespace gpuprof {

// A timer is checked only at kernel ticks, and a thread that shares its core can miss several.
inline constexpr uint64_t kTimerLateness = 40 * kMillisecond;

struct Weighed {
  uint64_t weight = 0, unsampled = 0;
  bool is_in_kernel = false;
  std::optional<uint64_t> cpu;  // The thread's CPU clock, if it had to be read.
};

Weighed WeighPerfSignal(ThreadSampling& state, uint64_t cpu_at_most, uint64_t since);
Weighed WeighTimerBesidePerf(ThreadSampling& state, const ucontext_t& context, uint64_t cpu_at_most,
                             uint64_t since);
Weighed WeighTimerSignal(ThreadSampling& state, const ucontext_t& context, uint64_t since);

}  // namespace gpuprof
