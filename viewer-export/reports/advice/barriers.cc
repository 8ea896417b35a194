// A barrier makes each phase of a loop as long as its slowest rank, where ranks could otherwise
// make up in one phase what they lose in another.
#include <fmt/core.h>

#include <map>

#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindBarriers(Losses& losses, Proposals& proposals) {
  struct Barrier {
    Name call;
    uint64_t count = 0;
  };
  std::map<Name, Barrier> barriers;  // By site.
  uint64_t other_calls = 0, ranks = 0;
  const CostTable& costs = losses.TheGraph().Costs();
  for (CostId id = 0; id < costs.Size(); ++id) {
    const Cost& cost = costs[id];
    if (cost.kind != PathKind::kComm || cost.form != Cost::Form::kPlain) continue;
    if (!mpi::IsBarrier(cost.call)) {
      other_calls += costs.UsesOf(id).count;
      continue;
    }
    barriers[cost.site].call = cost.call;
    barriers[cost.site].count += costs.UsesOf(id).count;
  }
  for (const RankRow& row : losses.Ranks()) ranks += row.totals->is_read ? 1 : 0;

  for (const auto& [site, barrier] : barriers) {
    // Barriers that are a loop's only communication must be there for something that no trace
    // shows.
    if (barrier.count < 2 * ranks || barrier.count > 2 * other_calls) continue;
    proposals.push_back(
        {.rule = "needless-barrier",
         .site = site,
         .loss = 0,
         .scenario = {.no_sync = {AsOption(site)}},
         .message = fmt::format(
             "The ranks met here in {} calls of {}. Those that waited could have gone on, and made "
             "up for being late elsewhere. Unless it guards files, shared memory or a window, "
             "remove it: messages and collectives keep their own order.",
             barrier.count, barrier.call.View())});
  }
}

}  // namespace gpuprof::advice
