// Lets threads wait, with a deadline, for a condition on atomics that others change. It holds no
// lock, so it is async-signal-safe and needs no repair after fork.
#pragma once

#include <linux/futex.h>

#include <atomic>
#include <climits>

#include "collector/base/system.h"

namespace gpuprof {

class Wakeup {
 public:
  // Call after changing the condition.
  void Notify() {
    changes_.fetch_add(1);
    Syscall(SYS_futex, &changes_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

  // Returns whether the condition held by `deadline`, which is in SteadyNs.
  template <typename Condition>
  bool WaitUntil(uint64_t deadline, Condition condition) {
    const timespec limit = ToTimespec(deadline);
    for (;;) {
      const uint32_t seen = changes_.load();
      if (condition()) return true;
      if (SteadyNs() >= deadline) return false;
      Syscall(SYS_futex, &changes_, FUTEX_WAIT_BITSET_PRIVATE, seen,
              deadline == kNever ? nullptr : &limit, nullptr, FUTEX_BITSET_MATCH_ANY);
    }
  }

  template <typename Condition>
  bool WaitFor(uint64_t ns, Condition condition) {
    return WaitUntil(SteadyNs() + ns, condition);
  }

 private:
  std::atomic<uint32_t> changes_{0};
};

}  // namespace gpuprof
