// The GPU, or without one the program, waits for a thread. Whatever no line accounts for by itself
// makes one last finding, so that no large loss goes unnamed.
#include <fmt/core.h>

#include <unordered_map>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

// A line that takes less for each operation that it launches is busy with launching.
constexpr uint64_t kLongestLaunch = 250'000;

bool IsHosts(const Cost& cost) {
  return (cost.kind == PathKind::kHost || cost.kind == PathKind::kLaunch) && !cost.IsOnStream() &&
         cost.state != State::kGpuWait;
}

// Several functions can share a line, as a template's instances do.
Name LineKey(const Loss& loss) { return Name(AsOption(loss.cost.site)); }

std::string_view Doing(State state) {
  switch (state) {
    case State::kSleep:
      return "sleeping";
    case State::kIo:
      return "in input or output";
    case State::kLock:
      return "waiting for a lock or a signal";
    case State::kChild:
      return "waiting for another process";
    default:
      return "busy";
  }
}

std::string_view RemedyForBlocking(const Cost& cost) {
  switch (cost.python_wait) {
    case PythonWait::kInTask:
      return "That blocks the event loop and all its tasks. Await an asynchronous call instead, or "
             "use asyncio.to_thread.";
    case PythonWait::kOfEventLoop:
      return "All of the event loop's tasks were waiting. Let more of them run at once: gather "
             "them, and raise the limit of any semaphore or pool of connections.";
    case PythonWait::kNone:
      break;
  }
  switch (cost.state) {
    case State::kSleep:
      return "Remove the sleep, or wait for the event itself.";
    case State::kIo:
      return "Do it in another thread or process, less often, or in larger pieces.";
    case State::kChild:
      return "Start that earlier, or go on meanwhile.";
    default:
      return "No trace shows what ended the wait. `blocked` has its calls.";
  }
}

// The sites, functions and custom operators whose time goes into launching.
std::unordered_map<Name, bool> LaunchingPlaces(const Graph& graph) {
  std::unordered_map<Name, std::pair<uint64_t, uint64_t>> sums;
  const auto add = [&](const Cost& cost, uint64_t time, uint64_t operations) {
    for (const Name place : std::set{cost.site, cost.function, cost.custom_operator}) {
      sums[place].first += time;
      sums[place].second += operations;
    }
  };
  std::vector<uint64_t> times(graph.Costs().Size());
  for (const GraphPart& part : graph.Parts()) {
    for (const auto& [id, time] : part.costs) times[id] += time;
  }
  for (CostId id = 0; id < times.size(); ++id) {
    const Cost& cost = graph.Costs()[id];
    add(cost, IsHosts(cost) ? times[id] : 0,
        cost.form == Cost::Form::kOperation ? graph.Costs().UsesOf(id).count : 0);
  }
  std::unordered_map<Name, bool> launching;
  for (const auto& [place, sum] : sums) launching[place] = sum.first < sum.second * kLongestLaunch;
  launching.erase(Name());
  return launching;
}

// Capturing a graph takes as long as launching its work, so one that is used once gains nothing.
std::string IfGraphsAreRemade(const Losses& losses) {
  constexpr uint64_t kFewestGraphs = 8;
  const auto calls_of = [&](std::string_view name) {
    const auto is_call = [&](const Cost& cost) {
      return cost.form == Cost::Form::kCall &&
             cost.call.View().find(name) != std::string_view::npos;
    };
    return losses.UsesOf(is_call).count;
  };
  const uint64_t made = calls_of("GraphInstantiate"), launched = calls_of("GraphLaunch");
  if (made < kFewestGraphs || launched > 2 * made) return "";
  return fmt::format(
      "The program made {} graphs for {} launches of them. If this is their capture, "
      "reuse them, as by padding inputs to a few sizes. ",
      made, launched);
}

constexpr std::string_view kIfWarmUp =
    "That was in the first half of the run. If it is a warm-up, leave it out with --steps steady.";

// Nearly all of it is over within the first half of the work.
bool MayBeWarmUp(const Group& group, const Losses& losses) {
  const auto [start, end] = losses.TheGraph().Working();
  const CommonTime middle = start + (end - start) / 2;
  const auto is_later = [&](const Loss& loss) { return loss.row.end >= middle; };
  return losses.HasSteps() && 10 * group.TimeOf(is_later) <= group.time;
}

// The thread that waits may use the worker's line too, and would otherwise get faster as well.
void KeepToCallers(Scenario& scenario, const Group& group) {
  constexpr size_t kMostPaths = 4;
  std::set<std::string> paths;
  for (const Loss* loss : group.members) {
    if (loss->IsAwaitedHelpers() && !loss->callers.empty()) paths.insert(AsCallPath(*loss));
  }
  if (group.Heaviest().callers.empty() || paths.size() > kMostPaths) return;
  for (const Scale& scale : std::exchange(scenario.scales, {})) {
    for (const std::string& path : paths) scenario.scales.push_back({scale.name, path});
  }
}

Proposal ProposalFor(const Losses& losses, const Group& group, bool is_one_line) {
  const Loss& heaviest = group.Heaviest();
  const Cost& cost = heaviest.cost;
  const std::string place = AsOption(group.key), time = ReadableTime(group.time);
  std::string where = fmt::format("{} {}{}", Doing(cost.state),
                                  is_one_line ? "here" : "in this function", Surroundings(group));
  if (cost.form == Cost::Form::kCall) where += fmt::format(", in {}", cost.call.View());
  Proposal proposal{.site = cost.ShownSite(), .loss = group.time, .scenario = {{{"host", place}}}};
  if (cost.kind == PathKind::kLaunch) proposal.scenario.scales.push_back({"launch", place});

  // A sleep often stands for work, as in a mock.
  const bool is_fault =
      heaviest.IsAwaitedHelpers() || (IsBlocked(cost.state) && cost.state != State::kSleep);
  proposal.role = is_fault ? Proposal::Role::kFaultOfHost : Proposal::Role::kWorkOfHost;
  proposal.occasions = group.Excursions();

  if (heaviest.IsAwaitedHelpers()) {
    proposal.rule = "slow-worker";
    if (is_one_line) KeepToCallers(proposal.scenario, group);
    proposal.message = fmt::format(
        "The run waited in {} for a worker, which set the pace for {} and was {}. Make that "
        "faster, start more workers, or let them work further ahead.",
        losses.CostOf(heaviest.row.key.waiter).site.View(), time, where);
  } else if (!losses.HasGpuWork()) {
    proposal.rule = "blocked";
    proposal.scenario.scales[0].name = StateName(cost.state);
    proposal.message =
        fmt::format("For {} the run was {}. {}", time, where, RemedyForBlocking(cost));
    if (is_one_line && cost.state == State::kIo)
      proposal.alternative = {"Removing what the line computes as well",
                              {{{"io", place}, {"host", place}}}};
  } else {
    proposal.rule = "gpu-gaps";
    const bool is_unseen = cost.state == State::kUnknown && cost.form == Cost::Form::kPlain;
    proposal.message = fmt::format(
        "For {} the host set the pace, and was {}. {}{}", time,
        cost.is_before ? "on its way here" + Surroundings(group) : where,
        is_unseen ? "No CPU sample shows what it did; `gpuprof record` takes those. "
                  : IfGraphsAreRemade(losses),
        MayBeWarmUp(group, losses)    ? kIfWarmUp
        : cost.state == State::kSleep ? RemedyForBlocking(cost)
                                      : "Do that in another thread or process, or launch GPU work "
                                        "first, so that the two overlap.");
  }
  return proposal;
}

// `launching` is the part of the rest that is in places which launch, or may be.
void FindLaunchBound(Losses& losses, const Group& rest, uint64_t launching, Proposals& proposals) {
  const Loss& heaviest = rest.Heaviest();
  uint64_t operations =
      losses.UsesOf([](const Cost& c) { return c.form == Cost::Form::kOperation; }).count;
  uint64_t drivers = 0;
  for (const GraphPart& part : losses.TheGraph().Parts()) drivers += part.gpu_work.Empty() ? 0 : 1;
  operations = std::max<uint64_t>(operations / std::max<uint64_t>(drivers, 1), 1);
  const uint64_t there = rest.Largest(SiteKey).second;
  const bool launches = rest.time / operations < kLongestLaunch && 4 * launching >= rest.time &&
                        !heaviest.IsAwaitedHelpers();
  proposals.push_back(
      {launches ? "launch-bound" : "gpu-gaps",
       heaviest.cost.site,
       rest.time,
       {.scales = losses.Explained(), .ideal_host = true},
       fmt::format(
           "For {} the host set the pace, which is {} for each of the GPU's {} operations. This "
           "line has the most of that, {}{}. {}{}",
           ReadableTime(rest.time), ReadableTime(rest.time / operations), operations,
           ReadableTime(there), Surroundings(rest), IfGraphsAreRemade(losses),
           MayBeWarmUp(rest, losses) ? kIfWarmUp
           : launches
               ? "Launch less often: replay the work as a CUDA graph, fuse the kernels "
                 "(torch.compile does both), or give each a larger batch."
               : "`path` lists the other lines. Launch GPU work first, so that the two overlap.")});
}

}  // namespace

void FindHostDelays(Losses& losses, Proposals& proposals) {
  const auto is_lost = [&](const Loss& loss) {
    return IsHosts(loss.cost) &&
           (losses.HasGpuWork() || IsBlocked(loss.cost.state) || loss.IsAwaitedHelpers());
  };
  const auto propose = [&](Proposal proposal, const Group& group) {
    losses.Explain(group, proposal.scenario.scales);
    proposals.emplace_back(std::move(proposal)).place = group.key;
  };
  std::unordered_map<Name, bool> launching = LaunchingPlaces(losses.TheGraph());
  std::set<Name> functions_found;
  std::set<State> states_found;
  for (const bool by_line : {true, false}) {
    for (const Group& group : losses.GroupBy(is_lost, by_line ? LineKey : FunctionKey)) {
      if (group.time < losses.Floor()) break;
      if (losses.too_small.contains(group.key) ||
          losses.too_small.contains(LineKey(group.Heaviest())))
        continue;
      const Cost& cost = group.Heaviest().cost;
      if (launching[by_line ? cost.site : group.key] || launching[cost.custom_operator]) continue;
      // A function's scenario would count again what one of its lines has.
      if (!by_line && functions_found.contains(group.key)) continue;
      functions_found.insert(cost.function);
      states_found.insert(cost.state);
      propose(ProposalFor(losses, group, by_line), group);
    }
  }

  if (losses.HasGpuWork()) {
    // A framework may both launch and block within one line of the user's.
    for (const State state : {State::kSleep, State::kIo, State::kLock, State::kChild}) {
      const auto blocks = [&](const Loss& loss) {
        return is_lost(loss) && loss.cost.state == state;
      };
      for (const Group& group : losses.GroupBy(blocks, LineKey)) {
        if (group.time < losses.Floor() || losses.too_small.contains(group.key)) continue;
        Proposal proposal = ProposalFor(losses, group, true);
        for (Scale& scale : proposal.scenario.scales) scale.name = StateName(state);
        propose(std::move(proposal), group);
      }
    }
    const Group rest = losses.All(is_lost);
    const auto launches = [&](const Loss& loss) {
      return loss.cost.state == State::kUnknown || launching[loss.cost.site] ||
             launching[loss.cost.function] || launching[loss.cost.custom_operator];
    };
    if (rest.time >= losses.Floor())
      FindLaunchBound(losses, rest, rest.TimeOf(launches), proposals);
    return;
  }
  const auto state_of = [](const Loss& loss) { return Name(StateName(loss.cost.state)); };
  for (const Group& group : losses.GroupBy(is_lost, state_of)) {
    const Cost& cost = group.Heaviest().cost;
    if (group.time < losses.Floor() || !IsBlocked(cost.state) || states_found.contains(cost.state))
      continue;
    proposals.push_back(
        {"blocked",
         cost.site,
         group.time,
         {{{std::string(group.key.View())}}},
         fmt::format("For {} the run was {}, on many "
                     "lines and most of all here. {}",
                     ReadableTime(group.time), Doing(cost.state), RemedyForBlocking(cost))});
  }
}

}  // namespace gpuprof::advice
