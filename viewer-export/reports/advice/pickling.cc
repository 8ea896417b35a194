// Python's objects are pickled on their way between processes. multiprocessing mostly does that on
// threads that run none of the user's code.
#include <fmt/core.h>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {

void FindPickling(Losses& losses, Proposals& proposals) {
  const Group group =
      losses.All([](const Loss& loss) { return loss.cost.name.View() == Cost::kPickling; });
  if (group.time < losses.Floor()) return;
  const bool is_of_rank =
      !losses.TheGraph().Parts()[group.Heaviest().row.key.part].communication.Empty();
  const Scale scale{std::string(Cost::kPickling)};
  proposals.push_back(
      {.rule = "pickling",
       .site = losses.LeadingSite(group),
       .loss = group.time,
       .scenario = {{scale}},
       .message = fmt::format(
           "The run spent {} on passing pickled arguments or results between processes, most of "
           "all for this line. {}",
           ReadableTime(group.time),
           is_of_rank ? "Send arrays or tensors in place of Python's objects, and with mpi4py use "
                        "its upper-case methods."
                      : "Give large data to each worker once, as in a pool's initializer, or put "
                        "it in shared memory. If the items are small, send many at a time."),
       .role = Proposal::Role::kFaultOfHost});
  losses.Explain(group, {scale});
}

}  // namespace gpuprof::advice
