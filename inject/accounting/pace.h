// The automatic rate: how often a thread is sampled, and how often its short waits are recorded.
//
// Each has a *period*. A thread adds up what its records cost, and now and then *reviews* the
// period: it grows if the cost was over the budget, and shrinks if that leaves much to spare. Every
// record carries the time that it stands for, so no reader needs to know the period.
//
// Everything here is async-signal-safe, and leaves the program's floating-point flags alone.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

namespace gpuprof {

// Sampling may take one part in so many of a thread's time.
inline constexpr uint64_t kTimePerCost = 100;

// The periods that one kind of record may have in this process.
class PeriodRange {
 public:
  // Just over 100 Hz. A round period would keep step with programs that work by the clock.
  static constexpr uint64_t kLongest = 9'709'000;
  // So many of a process's records have the first period whatever they cost, or a short program
  // would have too few.
  static constexpr uint64_t kFreeRecords = 1000;

  void Start(uint64_t shortest, bool may_grow) {
    shortest_ = shortest;
    may_grow_ = may_grow;
  }
  void ResetInChild() { records_ = 0; }

  uint64_t Shortest() const { return shortest_; }  // 0 before Start.
  bool MayGrow() const { return may_grow_; }
  bool KeepsToBudget() const { return records_.load(std::memory_order_relaxed) >= kFreeRecords; }
  void Count(uint64_t records) {
    if (!KeepsToBudget()) records_.fetch_add(records, std::memory_order_relaxed);
  }

 private:
  uint64_t shortest_ = 0;
  bool may_grow_ = false;
  std::atomic<uint64_t> records_{0};
};

// One thread's costs for one kind of record, since its last review.
class Pace {
 public:
  // Any cost that is longer than this would lead to the longest period. It is more likely to be a
  // wait for the CPU, or a pause of a virtual machine.
  static constexpr uint64_t kMostCost = 250'000;

  void Spend(uint64_t cost_ns) { spent_ += std::min(cost_ns, kMostCost); }
  // Counts a record. If it returns true, call Review.
  bool CountRecord() { return ++records_ >= due_; }
  uint32_t Records() const { return records_; }

  // Returns a new period, if the cost at `period` was too high or too low for `budget_ns`.
  std::optional<uint64_t> Review(PeriodRange& range, uint64_t period, uint64_t budget_ns);

 private:
  // A young thread is reviewed soon. Later reviews rest on more records, and are steadier.
  static constexpr uint32_t kFirstReview = 16, kLongestReview = 128;

  uint64_t spent_ = 0;
  uint32_t records_ = 0, due_ = kFirstReview;
};

// The periods of samples. The observer keeps to the budget when they do.
inline constinit PeriodRange sample_periods;

// The part of the budget that the observer takes from each thread that runs, as of its latest scan.
inline constexpr uint64_t kMostObserverPercent = 50;
inline constinit std::atomic<uint64_t> observer_percent{0};

}  // namespace gpuprof
