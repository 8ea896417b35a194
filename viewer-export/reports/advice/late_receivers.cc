// MPI holds a blocking send of all but a small message until its receive is posted.
#include <fmt/core.h>

#include <map>

#include "viewer-export/base/quantities.h"
#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindLateReceivers(Losses& losses, Proposals& proposals) {
  struct Send {
    Name call;
    CostTable::Uses uses;
  };
  std::map<Name, Send> sends;  // By site.
  const CostTable& costs = losses.TheGraph().Costs();
  for (CostId id = 0; id < costs.Size(); ++id) {
    const Cost& cost = costs[id];
    if (cost.form != Cost::Form::kPlain || !mpi::IsBlockingSend(cost.call)) continue;
    sends[cost.site].call = cost.call;
    sends[cost.site].uses.Add(costs.UsesOf(id));
  }
  for (const auto& [site, send] : sends) {
    if (send.uses.count == 0) continue;
    proposals.push_back(
        {.rule = "late-receiver",
         .site = site,
         .loss = 0,
         .scenario = {.no_sync = {fmt::format("{}@{}", send.call.View(), AsOption(site))}},
         .message = fmt::format("The sender had work to go on with, but waited here for its "
                                "receiver, in {} calls of {} "
                                "with {} on average. Post the receives earlier, with MPI_Irecv. Or "
                                "use MPI_Isend, with "
                                "buffers enough to wait only after that work.",
                                send.uses.count, send.call.View(),
                                ReadableBytes(send.uses.bytes / send.uses.count))});
  }
}

}  // namespace gpuprof::advice
