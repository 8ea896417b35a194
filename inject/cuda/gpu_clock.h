// Converts CUPTI's timestamps, which follow the realtime clock, to CLOCK_MONOTONIC.
//
// The two keep a constant offset, except when the realtime clock is stepped. Each offset seen is an
// era. A timestamp does not say which era it is from, so we pick the one that puts it between its
// launch and its delivery, and among those, nearest to when that era was in force.
#pragma once

#include <cstdint>
#include <vector>

#include "collector/base/clock.h"

namespace gpuprof::cuda {

struct Interval {
  uint64_t start, end;
};

class GpuClock {
 public:
  // Returns the size of the step since the previous reading, or 0.
  uint64_t Observe(ClockOffset reading);

  // Observe must have been called. `possible` is when the operation can have run, in monotonic
  // time.
  Interval Convert(Interval raw, Interval possible) const;

 private:
  struct Era {
    int64_t offset;
    uint64_t error;
    Interval span;  // From the last reading before the era to the first after it.
  };

  size_t BestEra(uint64_t raw, Interval possible, size_t preferred) const;

  std::vector<Era> eras_;
  uint64_t last_reading_ = 0;
};

}  // namespace gpuprof::cuda
