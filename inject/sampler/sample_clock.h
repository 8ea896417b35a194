// Chooses how often a thread is signalled, and by what: its CPU timer, or a perf event beside that.
#pragma once

#include "inject/accounting/thread_account.h"
#include "inject/sampler/thread_sampling.h"

namespace gpuprof {

// These three are for the thread's own signal handler.
uint64_t CostOfSignal(bool from_perf);
void RestIfSlow(ThreadSampling& state, uint64_t wall_cost);
// If the thread needs another clock, it resets `upgrade`.
void ReviewPeriod(ThreadSampling& state, const ThreadAccount& account);

// Async-signal-safe.
void Disarm(ThreadSampling& state);

// The rest is for the writer thread.
void MeasureInterruptIfDue();

// The clock that a thread has asked for. It is made without the slot's lock, as that is slow.
class SampleClock {
 public:
  SampleClock(pid_t tid, const ThreadSampling& state);
  SampleClock(const SampleClock&) = delete;
  ~SampleClock();

  // The caller holds the slot's lock. Returns whether anything changed.
  bool Install(ThreadSampling& state);

 private:
  uint64_t period_;
  bool keeps_to_timer_;
  void* perf_page_;
};

}  // namespace gpuprof
