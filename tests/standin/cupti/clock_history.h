// How the clock that records use has related to the monotonic clock that the simulation uses.
#pragma once

#include <cstdint>
#include <vector>

namespace gpuprof::standin::cupti {

// Not thread-safe.
class ClockHistory {
 public:
  using Clock = uint64_t (*)();

  // Replaces CLOCK_REALTIME.
  void UseClock(Clock clock);

  // Compares the clocks. A step counts from the first comparison that sees it, or from `start` if
  // that is earlier: a thread may lose its core between scheduling an operation and coming here.
  void Sample(int64_t start = INT64_MAX);

  // What to add to a monotonic time, as the clocks stood at that time. Needs an earlier Sample.
  int64_t OffsetAt(int64_t monotonic) const;

  void ForgetThePast();

 private:
  struct Epoch {
    int64_t from;
    int64_t offset;
    int64_t uncertainty;
  };

  Epoch Measure() const;

  Clock clock_ = nullptr;
  std::vector<Epoch> epochs_;
};

}  // namespace gpuprof::standin::cupti
