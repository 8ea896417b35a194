#include "viewer-export/base/rank.h"

#include <fmt/core.h>

#include <algorithm>

namespace gpuprof {

std::string DescribeRanks(const std::set<Rank>& ranks) {
  std::vector<std::pair<Rank, Rank>> spans;
  for (Rank rank : ranks) {
    if (spans.empty() || Raw(spans.back().second) + 1 != Raw(rank)) spans.emplace_back(rank, rank);
    spans.back().second = rank;
  }
  return DescribeRankSpans(spans);
}

std::string DescribeRankSpans(const std::vector<std::pair<Rank, Rank>>& spans) {
  constexpr size_t kMostSpans = 16;
  std::string list;
  for (size_t i = 0; i < std::min(spans.size(), kMostSpans); ++i) {
    const auto [first, last] = spans[i];
    list += fmt::format("{}{}", i == 0 ? "" : ",", first);
    if (last != first) list += fmt::format("-{}", last);
  }
  if (spans.size() > kMostSpans) list += ",...";
  const bool single = spans.size() == 1 && spans[0].first == spans[0].second;
  return (single ? "rank " : "ranks ") + list;
}

}  // namespace gpuprof
