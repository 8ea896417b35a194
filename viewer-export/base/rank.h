#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "viewer-export/base/strong_type.h"

namespace gpuprof {

// Of the recorded job. A process without one belongs to its parent's.
enum class Rank : uint32_t {};

// "rank 3", or "ranks 0-2,5".
std::string DescribeRanks(const std::set<Rank>& ranks);
// The same for ascending, inclusive spans.
std::string DescribeRankSpans(const std::vector<std::pair<Rank, Rank>>& spans);

}  // namespace gpuprof
