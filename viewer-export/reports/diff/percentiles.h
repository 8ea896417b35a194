// How a percentile of a range's durations changed, and how much of that may be noise.
//
// Requests are not independent: one stall slows all that are under way, and a queue keeps its
// length. So each run is cut into *blocks* of consecutive requests, and each block gives one
// observation: how many of its requests were slower than a threshold. Only the ranks of those
// counts are compared, so a burst weighs as one block, however many requests it took.
//
// The thresholds start at the two runs' percentiles, and move towards each other in equal ratios
// until the slower run's blocks clearly have more above theirs. The way that they took is the
// noise.
#pragma once

#include <span>
#include <vector>

#include "viewer-export/reports/diff/latencies.h"

namespace gpuprof {

struct PercentileChange {
  int64_t Growth() const { return static_cast<int64_t>(after - before); }
  bool IsNoise() const { return std::max(before, after) - std::min(before, after) <= noise; }
  // `limit` is a fraction.
  bool GrewByOver(double limit) const { return Growth() > limit * before; }
  bool SurelyGrewByOver(double limit) const {
    return Growth() - static_cast<int64_t>(noise) > limit * before;
  }
  // With fewer, a run may well have no instance at all beyond the percentile.
  uint64_t CountNeeded() const;
  bool HasTooFew() const { return std::min(before_count, after_count) < CountNeeded(); }
  std::string PercentileName() const;  // "p99"

  Name range;
  double percentile;  // 99
  uint64_t before, after, noise;
  uint64_t before_count, after_count;
};

// Both must have instances.
std::vector<PercentileChange> ComparePercentiles(const Latencies& before, const Latencies& after,
                                                 std::span<const double> percentiles);

}  // namespace gpuprof
