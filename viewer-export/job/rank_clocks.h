// How well the clocks of any two ranks compare.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

#include "viewer-export/model/ids.h"
#include "viewer-export/model/trace_clock.h"

namespace gpuprof {

// The bound on a clock's error is as wide as the waits themselves where one rank is always late,
// though the estimate is then as good as ever. So blame goes by the estimate's *doubt*.
class RankClocks {
 public:
  struct Clock {
    uint32_t node = 0;   // Ranks of one node share a clock, or met in many collectives.
    uint32_t group = 0;  // The nodes of one group were aligned by their waits for each other.
    uint64_t doubt = 0;  // Within its group.
    uint64_t error = 0;  // As in ClockFit.
  };

  void Add(Rank rank, Clock clock) { clocks_.try_emplace(rank, clock); }

  // A wait of one rank for the other proves nothing unless it is longer than this.
  uint64_t DoubtBetween(Rank one, Rank other) const {
    const auto a = clocks_.find(one), b = clocks_.find(other);
    return a == clocks_.end() || b == clocks_.end() ? 0 : DoubtBetween(a->second, b->second);
  }
  static uint64_t DoubtBetween(const Clock& a, const Clock& b) {
    if (a.node == b.node) return 0;
    const uint64_t bound = std::min(a.error + b.error, ClockFit::kUnbounded);
    return a.group == b.group ? std::min(bound, std::max(a.doubt, b.doubt)) : bound;
  }

 private:
  std::map<Rank, Clock> clocks_;  // Empty if all share a node.
};

}  // namespace gpuprof
