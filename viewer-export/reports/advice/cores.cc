// Threads wait for a core.
#include <fmt/core.h>

#include <map>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

bool IsRunnable(const Loss& loss) { return loss.cost.state == State::kRunnable; }

// The function that has most of the CPU time, if there is one and it is not the starved one.
std::string WhatTakesTheCores(const Graph& graph, Name starved) {
  std::map<Name, int64_t> times;
  int64_t all = 0;
  for (const GraphPart& part : graph.Parts()) {
    for (const auto& [id, time] : part.costs) {
      const Cost& cost = graph.Costs()[id];
      if (cost.state != State::kRunning && cost.state != State::kKernel) continue;
      times[cost.function] += time;
      all += time;
    }
  }
  for (const auto& [function, time] : times) {
    if (2 * time > all && function != starved)
      return fmt::format(", while {} had {}% of the CPU time", function.View(), 100 * time / all);
  }
  return "";
}

void Propose(Losses& losses, const Group& group, const Scenario& scenario,
             std::string_view evidence, Proposals& proposals) {
  const Loss& heaviest = group.Heaviest();
  proposals.push_back(
      {.rule = "too-few-cores",
       .site = losses.CostOf(heaviest.row.Placed()).site,
       .loss = group.time,
       .scenario = scenario,
       .message = fmt::format(
           "The run spent {} {} Give each process its own cores, or start fewer workers and "
           "threads. Libraries start one for each core, unless OMP_NUM_THREADS says otherwise. "
           "If the job has cores enough, other programs took them: measure again without those.",
           ReadableTime(group.time), evidence),
       .role = Proposal::Role::kFaultOfHost});
  losses.Explain(group, scenario.scales);
}

}  // namespace

// Whoever spins keeps the core from the very thread that it waits for. So each transfer or barrier
// takes a time slice, and seems to be the fault itself.
void FindStarvedWaits(Losses& losses, Proposals& proposals) {
  const auto is_barrier = [](const Loss& loss) { return loss.cost.state == State::kBarrier; };
  const auto is_starved = [&](const Losses::Test& test) {
    const Group all = losses.All(test);
    const uint64_t starved = all.TimeOf([](const Loss& loss) { return loss.cost.lacks_core; });
    return starved >= losses.Floor() && 2 * starved > all.time;
  };
  const bool in_transfers = is_starved(IsTransfer), at_barriers = is_starved(is_barrier);
  if (!in_transfers && !at_barriers) return;
  Scenario scenario{.scales = {{"runnable"}}, .ideal_network = in_transfers};
  if (at_barriers) scenario.scales.push_back({"barrier"});
  const Group group = losses.All([&](const Loss& loss) {
    return IsRunnable(loss) || (in_transfers && IsTransfer(loss)) ||
           (at_barriers && is_barrier(loss));
  });
  Propose(losses, group, scenario,
          in_transfers ? "waiting for a core, or in transfers between ranks that often had none, "
                         "most of all here. Check how the launcher binds them."
                       : "waiting for a core, or at OpenMP barriers for threads that often had "
                         "none, most of all here.",
          proposals);
}

void FindStarvedWork(Losses& losses, Proposals& proposals) {
  const Group group = losses.All(IsRunnable);
  if (group.time < losses.Floor()) return;
  Propose(losses, group, {{{"runnable"}}},
          fmt::format("waiting for a core, most of all here{}.",
                      WhatTakesTheCores(losses.TheGraph(), group.Heaviest().cost.function)),
          proposals);
}

}  // namespace gpuprof::advice
