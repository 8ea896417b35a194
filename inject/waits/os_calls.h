// Times the C library's blocking calls.
//
// `cpu` records each call that lasts a sampling period, or GPROF_OSRT_THRESHOLD on a thread that
// feeds a GPU or calls MPI. Shorter calls are sampled: their time is added up, and the call that
// completes a period is recorded for all of it. So the cost is bounded however often a thread
// waits. At the automatic rate, waits have a period of their own (accounting/pace.h). `osrt`
// records every call beyond its threshold, and loses none.
// Beyond that, `cpu` records the wait at which a thread passes from one task's work to another's.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "inject/session/source_hooks.h"
#include "inject/waits/wakers.h"

namespace gpuprof {

extern const SourceHooks kOsCallHooks;

inline constinit std::atomic<bool> timing_os_calls{false};

inline bool TimingOsCalls() { return timing_os_calls.load(std::memory_order_relaxed); }

// A call in progress. Its methods may run in a signal handler or inside the program's allocator, so
// they take no lock and use no heap. They leave errno alone. A call that is cancelled or jumped out
// of needs no End.
class OsCall {
 public:
  // A `state` is given where the name does not tell it.
  explicit OsCall(const char* name, format::State state = {});
  void End(const Awaited& awaited = {}) const;

  uint64_t Began() const { return began_; }

 private:
  void Record(uint64_t duration, uint64_t folded, const Awaited& awaited) const;

  const char* name_;
  format::State state_;
  uint64_t began_;
  // As of the thread's latest reading of its clocks. A signal handler's calls may take another.
  uint64_t lag_;
  std::optional<uint64_t> switches_;
};

}  // namespace gpuprof
