// Memory that is allocated and freed again and again.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindAllocations(Losses& losses, Proposals& proposals) {
  const auto allocates = [](const Cost& cost) { return cost.form == Cost::Form::kAllocation; };
  const uint64_t processes = losses.TheGraph().Parts().size();
  const uint64_t frees =
      losses.UsesOf([&](const Cost& c) { return allocates(c) && WaitsForGpu(c); }).count;
  Group repeated;
  Scenario scenario;
  bool has_waited = false;
  constexpr size_t kMostSites = 16;
  std::vector<Group> groups =
      losses.GroupBy([&](const Loss& loss) { return allocates(loss.cost); }, SiteKey);
  groups.resize(std::min(groups.size(), kMostSites));
  for (const Group& group : groups) {
    // What each process does once, or never undoes, is no loop.
    const auto is_there = [&](const Cost& cost) {
      return allocates(cost) && cost.site == group.key;
    };
    if (std::min(losses.UsesOf(is_there).count, frees) <= 2 * processes) continue;
    std::set<Name> calls;
    for (Loss* loss : group.members) {
      repeated.members.push_back(loss);
      repeated.time += loss->row.time;
      has_waited |= loss->row.waits != 0;
      if (!calls.insert(loss->cost.call).second) continue;
      scenario.scales.push_back({std::string(loss->cost.call.View()), AsOption(group.key)});
      if (WaitsForGpu(loss->cost)) scenario.no_sync.push_back(AsOption(group.key));
    }
  }
  if (repeated.members.empty() || (repeated.time < losses.Floor() && !has_waited)) return;

  // The block is reused where it is allocated.
  const Name allocation = repeated
                              .Largest([](const Loss& loss) {
                                return WaitsForGpu(loss.cost) ? Name() : loss.cost.site;
                              })
                              .first;
  const Name site = allocation.Empty() ? repeated.Heaviest().cost.site : allocation;
  proposals.push_back(
      {"allocation-in-loop", site, repeated.time, scenario,
       fmt::format(
           "Memory is allocated and freed again and again, with {} calls here{}. Such calls "
           "held the run up for {}{}. Allocate once outside the loop and reuse the buffer, or "
           "take it from a pool (cudaMallocAsync, or a caching allocator).",
           losses.UsesOf([&](const Cost& c) { return allocates(c) && c.site == site; }).count,
           Surroundings(*std::ranges::find(groups, site, &Group::key)), ReadableTime(repeated.time),
           has_waited ? ", and each free waits for the GPU" : "")});
  losses.Explain(repeated, scenario.scales);
}

}  // namespace gpuprof::advice
