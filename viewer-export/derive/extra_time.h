// Finds the place in the code that made a rank late, net of the others' own delays there.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "viewer-export/derive/lateness.h"

namespace gpuprof {

class ExtraTimes {
 public:
  explicit ExtraTimes(const std::map<Rank, RankTotals>& ranks);

  // The place where a rank that was read spent the most time beyond the others, and that time.
  std::optional<std::pair<ActivityPlace, uint64_t>> Largest(const RankTotals& rank) const;

 private:
  // Summed over the ranks that communicate.
  PlaceTimes delays_, times_;
  size_t ranks_ = 0;
};

}  // namespace gpuprof
