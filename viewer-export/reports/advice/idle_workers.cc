// The processes of a pool get unequal shares, or one task at a time, so that the run waits for one
// while others idle.
#include <fmt/core.h>

#include <cmath>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

bool IsWorker(const GraphPart& part) {
  return !part.Drives() && std::ranges::none_of(part.lanes, &LaneInfo::leads);
}

bool IsWork(const Cost& cost) {
  return cost.kind == PathKind::kHost && !IsBlocked(cost.state) && cost.state != State::kRunnable;
}

}  // namespace

void FindIdleWorkers(Losses& losses, Proposals& proposals) {
  const Graph& graph = losses.TheGraph();
  // A worker that supplies a busy thread is for the rule slow-worker.
  const auto is_awaited = [&](const Loss& loss) {
    return IsWork(loss.cost) && IsWorker(graph.Parts()[loss.row.key.part]) &&
           !loss.IsAwaitedHelpers();
  };
  for (const Group& group : losses.GroupBy(is_awaited, FunctionKey)) {
    if (group.time < losses.Floor()) break;
    const GraphPart& late = graph.Parts()[group.Heaviest().row.key.part];
    uint64_t work = 0, most = 0, workers = 0;
    for (const GraphPart& part : graph.Parts()) {
      if (part.rank != late.rank || !IsWorker(part)) continue;
      const bool is_beside =
          part.recorded.start < late.recorded.end && late.recorded.start < part.recorded.end;
      uint64_t own = 0;
      for (const auto& [id, time] : part.costs) {
        const Cost& cost = graph.Costs()[id];
        own += IsWork(cost) && cost.function == group.key ? time : 0;
      }
      if (own == 0) continue;
      work += own;
      most = std::max(most, own);
      workers += is_beside ? 1 : 0;
    }
    // Tasks come whole, so a little is lost at the end of any pool's work.
    if (workers < 2 || 4 * group.time < 5 * (work / workers)) continue;
    const uint64_t mean = work / workers;
    // Nearly all their work is on the path, and not because one has it all.
    const bool take_turns = 10 * group.time >= 9 * work && 4 * most < 3 * group.time;
    const std::string_view remedy =
        take_turns ? "They never worked at the same time. Hand out all tasks before this line "
                     "waits for the first result."
                   : "Hand out smaller tasks, as with chunksize=1, and the longest first.";
    proposals.push_back(
        {take_turns ? "serialisation" : "imbalance",
         take_turns ? losses.LeadingSite(group) : group.Heaviest().cost.ShownSite(),
         group.time - mean,
         {{{"host", AsOption(group.key), std::ceil(1000.0 * mean / group.time) / 1000}}},
         fmt::format("The run waited {} for workers in {}, while the {} of them had {} "
                     "of it each on average. {}",
                     ReadableTime(group.time), take_turns ? group.key.View() : "this function",
                     workers, ReadableTime(mean), remedy)});
  }
}

}  // namespace gpuprof::advice
