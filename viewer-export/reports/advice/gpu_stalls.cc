// Work has been launched and waits for nothing that the trace shows, and yet the GPU does not run
// it.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindGpuStalls(Losses& losses, Proposals& proposals) {
  // A single one is most often the loading of code, or work from before the recording.
  constexpr uint64_t kFewestStalls = 3;
  const Group group =
      losses.All([](const Loss& loss) { return loss.cost.name.View() == Cost::kHeldUp; });
  if (group.time < losses.Floor() || group.Excursions() < kFewestStalls) return;
  const auto replays = [](const Cost& cost) {
    return cost.call.View().find("GraphLaunch") != std::string_view::npos;
  };
  proposals.push_back(
      {"gpu-stalls",
       group.Heaviest().cost.site,
       group.time,
       {{{std::string(Cost::kHeldUp)}}},
       fmt::format(
           "For {} the trace shows nothing on the GPU, although work was ready, most of all "
           "that launched here{}. Either another process uses the GPU, as nvidia-smi would show, "
           "or the trace lacks kernels{} or waits for other streams.",
           ReadableTime(group.time), Surroundings(group),
           losses.UsesOf(replays).count == 0 ? "" : ", such as those inside CUDA graphs,")});
  group.Explain();
}

}  // namespace gpuprof::advice
