#include "viewer-export/export/timeline/path_track.h"

#include <map>

namespace gpuprof {

void ForEachPathSlice(Dependencies& dependencies,
                      const std::function<void(const PathSlice&)>& visit) {
  if (dependencies.Path().SaysLittle()) return;
  const Graph& graph = dependencies.TheGraph();
  PathSegment stay{};
  std::map<CostId, int64_t> times;
  const auto end_stay = [&] {
    if (times.empty()) return;
    const CostId most =
        std::ranges::max_element(times, {}, [](auto& t) { return t.second; })->first;
    visit({stay.start, stay.end, graph.Parts()[stay.part].rank, graph.Costs()[most]});
    times.clear();
  };
  dependencies.Path().ForEachSegment([&](const PathSegment& segment) {
    if (segment.lane != stay.lane || segment.start != stay.end) end_stay();
    if (segment.cost == CostTable::kNotRecorded) return;
    if (times.empty()) stay = segment;
    stay.end = segment.end;
    times[segment.cost] += segment.end - segment.start;
  });
  end_stay();
}

}  // namespace gpuprof
