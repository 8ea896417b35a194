// The threads of one of the user's OpenMP regions wait for each other. The critical path has only
// the first thread, which may be the very one that never waits.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindUnevenRegions(Losses& losses, Proposals& proposals) {
  const auto region_of = [](const Loss& loss) { return loss.cost.region; };
  const auto is_in_region = [](const Loss& loss) {
    return !loss.cost.region.Empty() && !loss.cost.lacks_core;
  };
  for (const Group& group : losses.GroupBy(is_in_region, region_of)) {
    const auto [all, waits] = losses.Regions().Of(group.key);
    uint64_t waiting = 0;
    std::pair<uint64_t, Name> inside;  // The most at one line within the region.
    for (const auto& [site, time] : waits) {
      waiting += time;
      if (site != group.key) inside = std::max(inside, {time, site});
    }
    if (waiting >= all) continue;
    const double idle = static_cast<double>(waiting) / all;
    const auto loss = static_cast<uint64_t>(idle * group.time);
    const std::string place = AsOption(group.key);
    // The option may name more, as it does the whole function in a binary without lines.
    const uint64_t named = losses.All([&](const Loss& one) { return IsAt(one.cost, place); }).time;
    const Group own = losses.All([&](const Loss& one) {
      return one.cost.region == group.key && one.cost.state == State::kBarrier;
    });
    // Otherwise `own` would be a finding although the others are kept busy.
    if (own.time != 0) losses.Explain(own, {{"barrier", place}});
    if (loss < losses.Floor()) continue;
    // Whoever gets through a critical section first then waits at the end, for as long.
    const bool is_inside = 3 * inside.first > waiting;
    // GCC may give the call that begins a region the line of some statement before it.
    const auto runs = [](const Loss& one) { return one.cost.state == State::kRunning; };
    const auto [work, there] =
        group.Largest([&](const Loss& one) { return runs(one) ? one.cost.site : Name(); });
    const bool tells_more = !is_inside && work != group.key && 2 * there > group.TimeOf(runs);
    proposals.push_back(
        {"thread-imbalance",
         is_inside ? inside.second : group.key,
         loss,
         {{{"host", place, std::round(1000 - 1000.0 * loss / std::max(named, loss)) / 1000}}},
         fmt::format("The run spent {} in {} parallel region, whose threads waited for each other "
                     "for {:.0f}% of their time.{} {}",
                     ReadableTime(group.time), is_inside ? "this line's" : "this", 100 * idle,
                     tells_more ? fmt::format(" Most of its work is in {}.", work.View()) : "",
                     is_inside ? kRemedyAtBarrier
                               : "Share the iterations more evenly, as with schedule(dynamic), or "
                                 "use fewer threads for short regions.")});
  }
}

}  // namespace gpuprof::advice
