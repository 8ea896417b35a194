// MPI holds a blocking send of all but a small message until its receive is posted.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindLateReceivers(Losses& losses, Proposals& proposals) {
  for (const auto& [send, uses] : losses.CallsTo(mpi::IsBlockingSend)) {
    const auto& [site, call] = send;
    proposals.push_back(
        {.rule = "late-receiver",
         .site = site,
         .loss = 0,
         .scenario = {.no_sync = {fmt::format("{}@{}", call.View(), AsOption(site))}},
         .message = fmt::format(
             "The sender had work to go on with, but waited here for its receiver, in {} calls of "
             "{} with {} on average. Post the receives earlier, with MPI_Irecv. Or use MPI_Isend, "
             "with buffers enough to wait only after that work.",
             uses.count, call.View(), ReadableBytes(uses.bytes / uses.count))});
  }
}

}  // namespace gpuprof::advice
