// A barrier makes each phase of a loop as long as its slowest rank, where ranks could otherwise
// make up in one phase what they lose in another.
#include <fmt/core.h>

#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindBarriers(Losses& losses, Proposals& proposals) {
  const auto is_other_call = [](const Cost& cost) {
    return cost.IsTransfer() && cost.form == Cost::Form::kPlain && !mpi::IsBarrier(cost.call);
  };
  const uint64_t other_calls = losses.UsesOf(is_other_call).count;
  uint64_t ranks = 0;
  for (const RankRow& row : losses.Ranks()) ranks += row.totals->is_read ? 1 : 0;

  for (const auto& [barrier, uses] : losses.CallsTo(mpi::IsBarrier)) {
    const auto& [site, call] = barrier;
    // Barriers that are a loop's only communication must be there for something that no trace
    // shows.
    if (uses.count < 2 * ranks || uses.count > 2 * other_calls) continue;
    proposals.push_back(
        {.rule = "needless-barrier",
         .site = site,
         .loss = 0,
         .scenario = {.no_sync = {AsOption(site)}},
         .message = fmt::format(
             "The ranks met here in {} calls of {}. Those that waited could have gone on, and made "
             "up for being late elsewhere. Unless it guards files, shared memory or a window, "
             "remove it: messages and collectives keep their own order.",
             uses.count, call.View())});
  }
}

}  // namespace gpuprof::advice
