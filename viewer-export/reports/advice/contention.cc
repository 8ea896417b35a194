// States in which a thread's own line is not to blame, wherever it happens to be.
#include <fmt/core.h>

#include <cmath>
#include <set>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

struct Contention {
  State state;
  std::string_view rule, doing, remedy;
};

constexpr Contention kContentions[] = {
    {State::kGil, "gil", "waiting for the GIL",
     "Move the holder's work to another process or to code that releases the GIL. If the waiting "
     "thread has little to do, lowering sys.setswitchinterval helps too."},
    {State::kLock, "lock-contention", "waiting for a lock",
     "Hold it for less of that work, or give each thread its own data."},
    {State::kGc, "garbage-collection", "collecting garbage",
     "Take any gc.collect() out of the loop. If there is none, raise the limits with "
     "gc.set_threshold, and call gc.freeze() after start-up."},
    {State::kBarrier, "thread-imbalance", "waiting for the other threads of a parallel region",
     kRemedyAtBarrier},
};

// Without the lock, threads would do its work side by side. A replay keeps the order in
// which a consumer took their results, and so misses that gain. This runs the lock's waits and its
// holder faster instead, by the mean number of threads that were at the lock.
void ProposeSideBySide(Losses& losses, Name holder, Proposals& proposals) {
  const Graph& graph = losses.TheGraph();
  Proposal proposal = proposals.back();
  int64_t waiting = 0, holding = 0, blocked = 0;
  for (const GraphPart& part : graph.Parts()) {
    for (const auto& [id, time] : part.costs) {
      const Cost& cost = graph.Costs()[id];
      waiting += cost.site == proposal.site && cost.state == State::kLock ? time : 0;
      if (cost.site != holder) continue;
      holding += time;
      blocked += cost.state == State::kSleep || cost.state == State::kIo ? time : 0;
    }
  }
  if (holder == proposal.site || holding == 0) return;
  // If this saves too little, the holder may still have a finding of its own.
  proposal.place = proposal.site;
  if (losses.too_small.contains(proposal.place)) return;
  // Computing side by side needs as many cores, and only a second is taken for granted.
  const bool computes = 2 * blocked <= holding;
  const double factor =
      std::max(std::ceil(1000.0 * holding / (holding + waiting)) / 1000, computes ? 0.5 : 0);
  proposal.scenario.scales[0].factor = factor;
  proposal.scenario.scales.push_back({"host", AsOption(holder), factor});
  proposals.push_back(std::move(proposal));
  // Most of the holder's time is then on the path only because of the lock.
  if (computes || waiting < holding) return;
  losses.Explain(losses.All([&](const Loss& loss) { return loss.cost.site == holder; }),
                 {{"host", AsOption(holder)}});
}

}  // namespace

void FindContention(Losses& losses, Proposals& proposals) {
  // A lock that changes hands just as a thread looks shows no holder, so its line must tell.
  std::set<Name> locks;
  const auto has_holder = [](const Loss& loss) {
    return loss.cost.state == State::kLock && loss.row.key.holder != CostTable::kNotRecorded;
  };
  for (const Group& group : losses.GroupBy(has_holder, SiteKey)) locks.insert(group.key);

  for (const Contention& contention : kContentions) {
    const bool is_lock = contention.state == State::kLock;
    const Group group = losses.All([&](const Loss& loss) {
      return loss.cost.state == contention.state && (!is_lock || locks.contains(loss.cost.site));
    });
    if (group.time < losses.Floor()) continue;
    const Loss& heaviest = group.Heaviest();
    Name site = losses.CostOf(heaviest.row.Placed()).site;
    std::string where = "most of all here";
    const auto holder_of = [&](const Loss& loss) {
      return losses.CostOf(loss.row.key.holder).site;
    };
    const Name holder = group.Largest(holder_of).first;
    if (!holder.Empty()) {
      // A lock is mended where it is taken. The GIL is taken everywhere.
      where = is_lock ? fmt::format("most of all here, while its holder was in {}", holder.View())
                      : fmt::format("most of all in {}, while another thread held it here",
                                    site.View());
      if (!is_lock) site = holder;
    }
    // Other waits in the state `lock` are for work.
    const Scale scale{std::string(StateName(contention.state)),
                      is_lock ? AsOption(heaviest.cost.site) : ""};
    proposals.push_back({contention.rule,
                         site,
                         group.time,
                         {{scale}},
                         fmt::format("The run spent {} {}, {}. {}", ReadableTime(group.time),
                                     contention.doing, where, contention.remedy)});
    proposals.back().role = Proposal::Role::kFaultOfHost;
    if (is_lock && !holder.Empty()) ProposeSideBySide(losses, holder, proposals);
    losses.Explain(group, {scale});
  }
}

}  // namespace gpuprof::advice
