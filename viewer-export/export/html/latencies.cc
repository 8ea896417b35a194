#include "viewer-export/export/html/latencies.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

namespace gpuprof::html {
namespace {

constexpr int64_t kColumns = 300;
constexpr double kRowsPerDoubling = 12;

}  // namespace

Json LatencyGrid(const Requests& requests) {
  const RequestSeries& series = requests.Series();
  if (series.name.Empty() || series.count == 0) return {};
  int64_t first = INT64_MAX, last = INT64_MIN;
  requests.ForEach([&](const Request& request) {
    first = std::min(first, Raw(request.start));
    last = std::max(last, Raw(request.start));
  });
  const int64_t width = (last - first) / kColumns + 1;
  std::map<std::pair<int64_t, int64_t>, uint64_t> counts;
  requests.ForEach([&](const Request& request) {
    const double doublings = std::log2(std::max<int64_t>(request.duration, 1));
    ++counts[{(Raw(request.start) - first) / width, std::lround(kRowsPerDoubling * doublings)}];
  });

  Json cells = Json::array();
  for (const auto& [cell, count] : counts) {
    const auto [column, row] = cell;
    cells.push_back({first + column * width + width / 2,
                     std::llround(std::exp2(static_cast<double>(row) / kRowsPerDoubling)), count});
  }
  return {{"name", Text(series.name.View())},
          {"count", series.count},
          {"median", series.median},
          {"p99", series.p99},
          {"cells", std::move(cells)}};
}

}  // namespace gpuprof::html
