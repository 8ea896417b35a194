#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace gpuprof {

// How a host's clock relates to that of the job's reference host.
struct ClockFit {
  struct Knot {
    int64_t time, correction;
  };

  int64_t offset = 0;  // By how much its wall clock was ahead, half-way through its traces.
  uint64_t error = 0;  // No corrected time is further from the truth.
  // In order of time. The correction is linear between them, and constant outside.
  std::vector<Knot> knots;

  int64_t Corrected(int64_t time) const {
    if (knots.empty()) return time;
    const auto after = std::ranges::upper_bound(knots, time, {}, &Knot::time);
    if (after == knots.begin()) return time + after->correction;
    const Knot& before = after[-1];
    if (after == knots.end()) return time + before.correction;
    const double share = static_cast<double>(time - before.time) / (after->time - before.time);
    return time + before.correction + std::llround(share * (after->correction - before.correction));
  }
};

}  // namespace gpuprof
