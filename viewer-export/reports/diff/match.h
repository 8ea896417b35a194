// Pairs the rows of two runs, although an edit may have moved their lines.
#pragma once

#include <map>
#include <vector>

#include "viewer-export/reports/diff/profile.h"

namespace gpuprof {

// One of the two may be null. They point into the maps that were matched.
struct DiffPair {
  using Entry = std::pair<const DiffKey, DiffCost>;

  const Entry* before = nullptr;
  const Entry* after = nullptr;
};

// Every row is in exactly one pair. Paired rows differ at most in the line of their site.
std::vector<DiffPair> MatchRows(const std::map<DiffKey, DiffCost>& before,
                                const std::map<DiffKey, DiffCost>& after);

}  // namespace gpuprof
