// Processes that are started and ended again and again, as a DataLoader's are in each epoch.
#include <fmt/core.h>

#include <algorithm>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindTurnover(Losses& losses, Proposals& proposals) {
  const auto parts = losses.TheGraph().Parts();
  const auto successors = std::ranges::count_if(parts, &GraphPart::is_successor);
  const Group group =
      losses.All([](const Loss& loss) { return loss.cost.name.View() == Cost::kTurnover; });
  if (successors == 0 || group.time < losses.Floor()) return;

  const auto site_in_parent = [&](const Loss& loss) {
    return parts[loss.row.key.part].is_successor ? Name() : loss.cost.site;
  };
  const Name site = group.Largest(site_in_parent).first;
  const Scale scale{std::string(Cost::kTurnover)};
  // A short process leaves no trace, and so is not counted.
  proposals.push_back(
      {"processes-in-loop",
       site.Empty() ? group.Heaviest().cost.site : site,
       group.time,
       {{scale}},
       fmt::format("At least {} processes were started after others had ended. Starting and ending "
                   "processes held the run up for {}. Keep them alive: use one pool for all the "
                   "work, or give a DataLoader persistent_workers=True.",
                   successors, ReadableTime(group.time))});
  losses.Explain(group, {scale});
}

}  // namespace gpuprof::advice
