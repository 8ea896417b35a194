// The sampler's state for one thread slot.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "collector/base/system.h"
#include "inject/accounting/pace.h"
#include "inject/session/per_thread.h"

namespace gpuprof {

inline uint64_t Excess(uint64_t a, uint64_t b) { return a - std::min(a, b); }

struct ThreadSampling {
  static constexpr int kNoTimer = -1;

  // What makes the signals: a timer, and later also a perf event, which its mapping keeps alive.
  std::atomic<int> timer{kNoTimer};
  std::atomic<void*> perf_page{nullptr};

  // This lock is held to arm or inspect the thread from another, and by the thread as it ends. A
  // signal handler never takes it.
  std::atomic<bool> locked{false};
  std::atomic<bool> running{false};

  // A busy thread asks the writer for a perf event and a channel in the spool. It asks again for
  // each change of its period.
  enum Upgrade : uint8_t { kNotAsked, kAsked, kAnswered };
  std::atomic<Upgrade> upgrade{kNotAsked};
  std::atomic<uint64_t> period{0}, wanted_period{0};
  uint64_t period_of_last_sample = 0;
  Pace pace;
  std::atomic<bool> switches_often{false};  // As of the latest review of the period.
  uint64_t switches_at_review = 0, cpu_at_review = 0;

  // Readings of the thread's CPU clock. The first is kNotCounting while the thread is not armed.
  static constexpr uint64_t kNotCounting = UINT64_MAX;
  std::atomic<uint64_t> accounted_until{kNotCounting};
  std::atomic<uint64_t> unsampled{0};  // CPU time that has no record yet, from before a pause.
  uint64_t last_tick = 0;              // When the perf event last fired, even in the kernel.
  uint64_t resting_until = 0;
  uint32_t skipped_signals = 0;

  char* signal_stack = nullptr;  // The lowest address of our alternate stack.
};

// A slot has none if memory was out when its thread began, and that thread is not sampled.
inline constinit PerThread<ThreadSampling> thread_sampling;

class SlotLock {
 public:
  explicit SlotLock(ThreadSampling& state) : locked_(state.locked) {
    while (locked_.exchange(true)) Pause(20'000);
  }
  SlotLock(const SlotLock&) = delete;
  ~SlotLock() { locked_ = false; }

 private:
  std::atomic<bool>& locked_;
};

}  // namespace gpuprof
