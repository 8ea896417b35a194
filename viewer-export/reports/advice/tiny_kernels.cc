// The host has launched in time, but the GPU spends its own on going from one kernel to the next.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindTinyKernels(Losses& losses, Proposals& proposals) {
  const auto is_tiny = [](const Loss& loss) { return loss.cost.is_tiny; };
  const auto is_gap = [](const Loss& loss) {
    return loss.cost.kind == PathKind::kLaunch && loss.cost.IsOnStream();
  };
  const Group group = losses.All([&](const Loss& loss) { return is_tiny(loss) || is_gap(loss); });
  // A kernel that waited for its launch is for the rules about the host.
  if (group.time < losses.Floor() || group.time < 2 * group.Waits() * kLaunchLatency) return;

  Scenario scenario;
  if (losses.All(is_tiny).time != 0) scenario.scales.push_back({std::string(Cost::kTinyKernels)});
  if (losses.All(is_gap).time != 0) scenario.scales.push_back({std::string(Cost::kLatency)});
  proposals.push_back(
      {"tiny-kernels", group.Heaviest().cost.site, group.time, std::move(scenario),
       fmt::format("The GPU spent {} between kernels, or in ones that did next to nothing, most of "
                   "all in those launched here{}. Fuse them, as torch.compile and the foreach "
                   "operators do, or give each more work.",
                   ReadableTime(group.time), Surroundings(group))});
  group.Explain();
}

}  // namespace gpuprof::advice
