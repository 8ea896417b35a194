#include "viewer-export/derive/graph/critical_path.h"

#include <algorithm>
#include <map>

#include "viewer-export/base/recent.h"

namespace gpuprof {

CriticalPath::CriticalPath(const Graph& graph, bool keeps_segments) {
  std::vector<std::pair<const LaneInfo*, uint32_t>> lanes;
  for (uint32_t part = 0; part < graph.Parts().size(); ++part) {
    for (const LaneInfo& lane : graph.Parts()[part].lanes) lanes.emplace_back(&lane, part);
  }
  if (lanes.empty()) return;
  const TimeSpan recorded = graph.Recorded(), working = graph.Working();
  const bool is_excerpt = graph.IsExcerpt();

  std::map<PathRow::Key, PathRow> rows;
  Recent<PathRow::Key, PathRow*> recent_rows;
  CommonTime now = recorded.end;
  CostId waiter = CostTable::kNotRecorded, caller = CostTable::kNotRecorded;
  CostId leaders_cost = CostTable::kNotRecorded;
  bool is_inferred = false;
  uint64_t excursion = 1;
  const auto go_back = [&](const Leg& leg) {
    if (is_excerpt && leg.cost == CostTable::kNotRecorded) return void(now = leg.start);
    if (lanes[leg.lane].first->is_stream) ++excursion;
    const uint32_t part = lanes[leg.lane].second;
    const bool is_in_pool = graph.Costs()[leg.cost].is_in_pool;
    if (!is_in_pool) caller = CostTable::kNotRecorded;
    const auto row = [&](bool is_working) -> PathRow& {
      const PathRow::Key key{leg.cost, part, leg.holder, waiter, caller, is_working};
      return *recent_rows.Get(leg.cost + 61 * part, key, [&] { return &rows[key]; });
    };
    const int64_t time = now - leg.start;
    const int64_t inside =
        std::max<int64_t>(std::min(now, working.end) - std::max(leg.start, working.start), 0);
    for (const auto& [is_working, share] :
         {std::pair(true, inside), std::pair(false, time - inside)}) {
      if (share == 0) continue;
      PathRow& own = row(is_working);
      duration_ += share;
      own.time += share;
      own.end = std::max(own.end, now);
      own.majority += own.leaders_cost == leaders_cost ? share : -share;
      if (own.majority < 0)
        std::tie(own.leaders_cost, own.majority) = std::pair(leaders_cost, -own.majority);
      own.inferred += is_inferred ? share : 0;
      own.excursions += std::exchange(own.latest_excursion, excursion) != excursion ? 1 : 0;
    }
    if (leg.awaited != kNoLane) ++row(leg.start >= working.start && leg.start <= working.end).waits;
    if (keeps_segments && time != 0) segments_.Add({leg.start, now, leg.lane, part, leg.cost});
    if (!is_in_pool && leg.awaited != kNoLane && !lanes[leg.lane].first->is_stream)
      caller = leg.cost;
    now = leg.start;
  };
  const auto go_back_unrecorded = [&](CommonTime start, LaneId lane) {
    go_back({start, now, lane, CostTable::kNotRecorded, kNoLane, CostTable::kNotRecorded, false});
  };

  const Tape<Leg> legs = RecordedLegs(graph);
  LaneId lane = kNoLane;
  const auto follow = [&](LaneId last, CommonTime until) {
    lane = last;
    waiter = caller = leaders_cost = CostTable::kNotRecorded;
    LaneId leader = kNoLane;  // That the path has left for a helper.
    is_inferred = false;
    go_back_unrecorded(std::min(now, lanes[lane].first->end), lane);
    legs.ForEachBackward([&](Leg leg) {
      if (leg.lane == leader) leaders_cost = leg.cost;
      if (leg.lane != lane || leg.end > now || now < until) return;
      if (leg.start < until) {
        leg.start = until;
        leg.awaited = kNoLane;
      }
      go_back(leg);
      if (leg.awaited == kNoLane) return;
      const LaneInfo &from = *lanes[lane].first, &to = *lanes[leg.awaited].first;
      // A program that its parent waits for again and again, as through a pipe, serves that.
      const bool serves = leg.is_supplied && to.creator == from.thread &&
                          lanes[lane].second != lanes[leg.awaited].second;
      if (to.leads && !serves) {
        waiter = CostTable::kNotRecorded;
      } else if (from.leads && !from.is_stream && !from.looks_on &&
                 (leg.end < to.end || leg.is_supplied) &&  // It is no mere join.
                 IsBlocked(graph.Costs()[leg.cost].state)) {
        waiter = leg.cost;
      }
      if (to.leads || from.leads) {
        leader = to.leads ? kNoLane : lane;
        leaders_cost = to.leads ? CostTable::kNotRecorded : leg.cost;
      }
      is_inferred = leg.is_inferred;
      lane = leg.awaited;
    });
  };
  const JobEnd end = EndOf(graph);
  if (end.launcher != kNoLane) follow(end.launcher, end.time);
  if (end.lane != kNoLane) follow(end.lane, recorded.start);
  go_back_unrecorded(recorded.start, lane != kNoLane ? lane : 0);
  segments_.Finish();
  for (auto& [key, row] : rows) rows_.emplace_back(row).key = key;
  says_little_ = !graph.HasGpuWork() && std::ranges::none_of(rows_, &PathRow::waits);
}

uint64_t CriticalPath::Inferred() const {
  uint64_t inferred = 0;
  for (const PathRow& row : rows_) inferred += row.inferred;
  return inferred;
}

}  // namespace gpuprof
