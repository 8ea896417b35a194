// Ranks keep each other waiting. The critical path runs through whichever is late, so a place that
// has more time on it than a typical rank spends there is where they fall behind.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "viewer-export/base/quantities.h"
#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/reports/advice/rule.h"

namespace gpuprof::advice {
namespace {

using RankTimesAt = std::map<Rank, uint64_t>;

// A place, or all of a kind if its name is empty.
struct Place {
  PathKind kind;
  Name Cost::* level;
  Name name;
  std::optional<State> state{};  // If it is only the time in that.

  Scale Scaled(double factor) const {
    return {std::string(KindName(kind)), AsOption(name), factor};
  }
};

bool Holds(const Place& place, const Cost& cost) {
  // The sleep of idle helpers would drown a sum over all places.
  const bool is_there =
      place.name.Empty() ? !IsBlocked(cost.state) : cost.*place.level == place.name;
  return cost.kind == place.kind && is_there && !cost.is_start_up &&
         place.state.value_or(cost.state) == cost.state;
}

RankTimesAt TimesAt(const Graph& graph, const Place& place) {
  RankTimesAt times;
  for (const GraphPart& part : graph.Parts()) {
    if (part.Drives()) times[part.rank];
  }
  for (const GraphPart& part : graph.Parts()) {
    const auto own = times.find(part.rank);
    if (own == times.end()) continue;
    for (const auto& [id, time] : part.costs) {
      if (Holds(place, graph.Costs()[id])) own->second += time;
    }
  }
  return times;
}

// By how much chance may make ranks differ at a place, where samples share out their time.
uint64_t NoiseAt(const Graph& graph, const Place& place) {
  if (place.name.Empty()) return 0;
  std::map<Rank, double> variances;
  for (const GraphPart& part : graph.Parts()) {
    double there = 0, all = 0;
    for (const auto& [id, time] : part.costs) {
      const Cost& cost = graph.Costs()[id];
      if (cost.form != Cost::Form::kPlain || cost.state != State::kRunning) continue;
      all += time;
      there += Holds(place, cost) ? time : 0;
    }
    if (there != 0) variances[part.rank] += part.sample_period * there * (1 - there / all);
  }
  std::vector<double> sorted;
  sorted.reserve(variances.size());
  for (const auto& [rank, variance] : variances) sorted.push_back(variance);
  if (sorted.empty()) return 0;
  std::ranges::sort(sorted);
  // The largest of many lies further out.
  const double deviations = 2.5 + std::sqrt(std::log(sorted.size()));
  const double typical = sorted.size() > 1 ? sorted[(sorted.size() - 1) / 2] : 0;
  return std::llround(deviations * std::sqrt(sorted.back() + typical));
}

// The median, or of two the lower.
uint64_t Typical(const RankTimesAt& times) {
  std::vector<uint64_t> sorted;
  for (const auto& [rank, time] : times) sorted.push_back(time);
  std::ranges::sort(sorted);
  return sorted[(sorted.size() - 1) / 2];
}

uint64_t Mean(const RankTimesAt& times) {
  uint64_t sum = 0;
  for (const auto& [rank, time] : times) sum += time;
  return sum / times.size();
}

uint64_t Most(const RankTimesAt& times) {
  return std::ranges::max_element(times, {}, [](auto& entry) { return entry.second; })->second;
}

// The heaviest of the line's costs in the state in which the late ranks spend most extra time. All
// may compute for longer than the late ones fault pages in or collect garbage.
const Cost& CostThatDiffers(const Graph& graph, Place place, const Group& line,
                            const std::set<Rank>& late) {
  std::map<State, Group> states;
  for (Loss* loss : line.members) states[loss->cost.state].members.push_back(loss);
  const Cost* cost = &line.Heaviest().cost;
  uint64_t largest = 0;
  for (const auto& [state, group] : states) {
    place.state = state;
    const RankTimesAt times = TimesAt(graph, place);
    const uint64_t typical = Typical(times);
    uint64_t extra = 0;
    for (const Rank rank : late) extra += times.at(rank) - std::min(times.at(rank), typical);
    if (extra <= largest) continue;
    largest = extra;
    cost = &group.Heaviest().cost;
  }
  return *cost;
}

// The function, or its one line at which the ranks differ.
Place Narrowed(const Graph& graph, const Place& place, const Group& group, Name& site) {
  const auto spread = [&](const Place& some) {
    const RankTimesAt times = TimesAt(graph, some);
    return Most(times) - Typical(times);
  };
  constexpr size_t kMostLines = 8;
  std::map<Name, uint64_t> lines;
  for (const Loss* loss : group.members) lines[loss->cost.site] += loss->row.time;
  std::vector<std::pair<Name, uint64_t>> heaviest(lines.begin(), lines.end());
  std::ranges::stable_sort(heaviest, std::greater(), [](auto& line) { return line.second; });
  heaviest.resize(std::min(heaviest.size(), kMostLines));
  uint64_t widest = 0;
  for (const auto& [line, time] : heaviest) {
    const uint64_t own = std::min(time, spread({place.kind, &Cost::site, line}));
    if (own > widest || site.Empty()) std::tie(widest, site) = std::pair(own, line);
  }
  return 10 * widest >= 9 * std::min(group.time, spread(place))
             ? Place{place.kind, &Cost::site, site}
             : place;
}

// What the other ranks tell about work that makes some late.
enum class Work : uint8_t {
  kTheirsAlone,
  kOnOtherNodes,  // All do it, and the late ones' node may be slow.
  kUneven,        // All do it, and a rank on the same node is on time.
};

Work WorkOf(const Graph& graph, const RankTimesAt& times, const std::set<Rank>& late) {
  if (Typical(times) < Most(times) / 10) return Work::kTheirsAlone;
  std::set<Name> late_hosts, timely_hosts;
  for (const GraphPart& part : graph.Parts()) {
    if (times.contains(part.rank))
      (late.contains(part.rank) ? late_hosts : timely_hosts).insert(part.host);
  }
  timely_hosts.erase(Name());
  return std::ranges::includes(timely_hosts, late_hosts) ? Work::kUneven : Work::kOnOtherNodes;
}

std::string_view RemedyFor(const Cost& cost, Work work) {
  if (cost.kind == PathKind::kKernel) {
    return "Give the ranks equal inputs, or check whether its GPU is slower or shared.";
  }
  if (cost.is_before)
    return "No sample shows what it did on its way here. `gpuprof record` with the `cpu` source "
           "would.";
  switch (cost.state) {
    case State::kRunnable:
      return "It was mostly waiting for a core. Give each rank its own, or start fewer threads.";
    case State::kSleep:
      return "It was sleeping there. Remove the sleep, or move it off the ranks' common path.";
    case State::kIo:
      return "It was in input or output. Do that in the background, or share it among the "
             "ranks.";
    case State::kKernel:
      return "It was in the operating system, most often for page faults. If `cpu` shows brk or "
             "munmap, reuse buffers, or raise MALLOC_TRIM_THRESHOLD_ and MALLOC_MMAP_THRESHOLD_. "
             "Otherwise share that work.";
    case State::kGc:
      return "It was collecting garbage. Call gc.disable(), and collect on all ranks at the same "
             "step.";
    default:
      if (work == Work::kTheirsAlone)
        return "If that is the job's main work, balance the load. Otherwise do it less often or in "
               "the background.";
      return work == Work::kUneven ? "Share that work evenly, or check whether its core is slower."
                                   : "Share that work evenly, or check whether its node is slower.";
  }
}

// If nearly all of the ranks' time at a place is on the path, they are never there together.
std::string_view RemedyForTurns(uint64_t on_path, uint64_t of_all_ranks) {
  if (10 * on_path < 9 * of_all_ranks)
    return "Give them equal work in each step, or make them do occasional work at the same step.";
  return "They never do this at the same time. If each needs the previous one's result, send that "
         "earlier and in smaller parts. Otherwise share the work, or do it at the same step.";
}

// It tells by the call at which the path most often passes from one rank to another.
std::string RemedyForChain(Losses& losses) {
  const Group calls =
      losses.All([](const Loss& loss) { return loss.cost.kind == PathKind::kComm; });
  const auto most =
      std::ranges::max_element(calls.members, {}, [](Loss* l) { return l->row.waits; });
  if (most != calls.members.end() && mpi::IsInFamily((*most)->cost.call, "MPI_Win_lock")) {
    return fmt::format("They take turns at the lock in {}. Do this work before taking that.",
                       (*most)->cost.site.View());
  }
  return "If each needs the previous one's result, send that earlier and in smaller parts, or "
         "compute what needs no message first. If their work varies from step to step, even it "
         "out.";
}

// A rank that has more work than the others waits far less than they do.
bool AllWaitAlike(const std::vector<RankRow>& ranks) {
  const auto wait_of = [](const RankRow& row) { return row.totals->wait; };
  const auto [least, most] = std::ranges::minmax_element(ranks, {}, wait_of);
  return least != ranks.end() && 2 * wait_of(*least) > wait_of(*most);
}

class LateRanks {
 public:
  LateRanks(Losses& losses, Proposals& proposals) : losses_(losses), proposals_(proposals) {}

  bool Examine(const Place& place, const Group& group) {
    const RankTimesAt times = TimesAt(losses_.TheGraph(), place);
    if (times.size() < 2) return false;
    const uint64_t mean = Mean(times);
    const uint64_t floor = std::max(losses_.Floor(), NoiseAt(losses_.TheGraph(), place));
    const uint64_t excess = group.time - std::min(group.time, mean);
    const uint64_t spread = std::min(group.time, Most(times) - Typical(times));
    // One late rank has twice its excess over the mean at most.
    if (spread >= floor && 2 * spread >= excess && ProposeStragglers(place, group)) return true;
    if (excess < floor || spread >= excess || std::exchange(has_imbalance_, true)) return false;
    const Loss& heaviest = group.Heaviest();
    const bool can_be_shared =
        heaviest.cost.state != State::kGc && heaviest.cost.state != State::kRunnable;
    proposals_.push_back(
        {"imbalance",
         heaviest.cost.ShownSite(),
         excess,
         {.balance = true},
         fmt::format(
             "The ranks take turns at being late here{}, and the others wait each time. The "
             "late ones spent {} here, and a rank {} on average. {}",
             Surroundings(group), ReadableTime(group.time), ReadableTime(mean),
             can_be_shared ? RemedyForTurns(group.time, mean * times.size())
                           : RemedyFor(heaviest.cost, Work::kUneven))});
    // Other states have rules of their own, which remove the time in place of sharing it.
    if (!can_be_shared) return true;
    ProposeChain(place, group, mean);
    ExplainIfMostly(place, group, excess);
    return true;
  }

 private:
  // Equal work is no remedy where each rank needs the previous one's result. A chain of only two
  // has twice a rank's time on the path, which chance differences do not come near.
  void ProposeChain(const Place& place, const Group& group, uint64_t mean) {
    if (2 * group.time < 3 * mean) return;
    proposals_.push_back(
        {.rule = "serialisation",
         .site = group.Heaviest().cost.ShownSite(),
         .loss = group.time - mean,
         .scenario = {{place.Scaled(std::ceil(1000.0 * mean / group.time) / 1000)}},
         .message = fmt::format("The ranks do this one after another{}. Each spent {} here on "
                                "average, and the run {}. {}",
                                Surroundings(group), ReadableTime(mean), ReadableTime(group.time),
                                RemedyForChain(losses_)),
         .is_second_choice = true});
  }

  bool ProposeStragglers(const Place& wide, const Group& wide_group) {
    Name site;
    const Place place = Narrowed(losses_.TheGraph(), wide, wide_group, site);
    const RankTimesAt times = TimesAt(losses_.TheGraph(), place);
    const uint64_t typical = Typical(times), most = Most(times);
    std::set<Rank> late;
    for (const auto& [rank, time] : times) {
      if (2 * time > typical + most) late.insert(rank);
    }
    // `ranks` blames no one where the clocks leave a doubt.
    uint64_t waited = 0;
    for (const RankRow& row : losses_.Ranks())
      waited += late.contains(row.rank) ? row.root_wait : 0;
    if (waited < losses_.Floor()) return false;

    const auto is_late = [&](const Loss& loss) {
      return loss.cost.kind == place.kind &&
             late.contains(losses_.TheGraph().Parts()[loss.row.key.part].rank);
    };
    const Group line =
        losses_.All([&](const Loss& loss) { return is_late(loss) && loss.cost.site == site; });
    const Group group = losses_.All([&](const Loss& loss) {
      return is_late(loss) && (place.name.Empty() || loss.cost.*place.level == place.name);
    });
    if (line.members.empty()) return false;
    const Name host = losses_.TheGraph().Parts()[line.members[0]->row.key.part].host;
    const double factor = std::round(1000.0 * typical / most) / 1000;
    const uint64_t extra = std::min(group.time, most - typical);
    const std::string_view where = place.name.Empty()
                                       ? "over many lines, of which this differs most"
                                   : place.level == &Cost::site ? "here"
                                                                : "in this function";
    const Cost& cost = CostThatDiffers(losses_.TheGraph(), place, line, late);
    const Work work = WorkOf(losses_.TheGraph(), times, late);
    // Nothing shows that the kernel's time can be avoided, so sharing is the one sure remedy.
    const bool must_share = work == Work::kUneven && cost.kind == PathKind::kHost &&
                            (cost.state == State::kRunning || cost.state == State::kKernel);
    const bool is_one = late.size() == 1;
    proposals_.push_back(
        {"straggler",
         cost.ShownSite(),
         extra,
         {.scales = {place.Scaled(factor)}, .ranks = late},
         fmt::format("Other ranks waited {} in all for {}{}. {} spent {} longer than a typical "
                     "rank {}{}. {}",
                     ReadableTime(waited), DescribeRanks(late),
                     is_one && !host.Empty() ? fmt::format(" on {}", host.View()) : "",
                     is_one ? "It" : "The slowest", ReadableTime(most - typical), where,
                     Surroundings(line), RemedyFor(cost, work))});
    // Among many ranks, to share work is nearly as good as to remove it.
    if (10 * late.size() >= times.size() && cost.state != State::kSleep &&
        cost.state != State::kRunnable && cost.state != State::kGc) {
      Proposal::Alternative sharing{"Sharing all work evenly (--balance)", {.balance = true}};
      if (!losses_.HasGpuWork() && !IsBlocked(cost.state) && AllWaitAlike(losses_.Ranks())) {
        sharing.if_futile = fmt::format(
            "The ranks have about equal work, but wait for each other in turn. {} spent {} {}{} "
            "while others waited. If they do not need its result, first send what they wait for, "
            "or end the window's epoch. Otherwise send it in smaller parts.",
            is_one ? fmt::format("Rank {}", *late.begin()) : "The slowest",
            ReadableTime(most - typical), where, Surroundings(line));
      }
      proposals_.back().alternative = std::move(sharing);
    }
    if (cost.kind == PathKind::kHost && work == Work::kTheirsAlone)
      proposals_.back().role = Proposal::Role::kFaultOfHost;
    if (must_share) proposals_.back().attainable = 1 - 1.0 * late.size() / times.size();
    ExplainIfMostly(place, group, extra);
    return true;
  }

  // Otherwise all ranks lose time there, which is a finding of its own.
  void ExplainIfMostly(const Place& place, const Group& group, uint64_t part) {
    if (5 * part < 2 * group.time || place.name.Empty()) return;
    losses_.Explain(group, {place.Scaled(1)});
  }

  Losses& losses_;
  Proposals& proposals_;
  bool has_imbalance_ = false;
};

void FindUnreadRank(Losses& losses, Proposals& proposals) {
  const Group waits =
      losses.All([](const Loss& loss) { return loss.cost.form == Cost::Form::kLateRank; });
  const auto most = std::ranges::max_element(losses.Ranks(), {}, &RankRow::root_wait);
  if (waits.time < losses.Floor() || most == losses.Ranks().end() || most->totals->is_read) return;
  const Cost& cost = waits.Heaviest().cost;
  proposals.push_back(
      {"straggler",
       cost.site,
       waits.time,
       {.scales = {{std::string(cost.name.View())}}},
       fmt::format("The run waited {} for other ranks, most of all here. That began with rank {}, "
                   "whose trace was not read or does not exist. Read it too, to find its line.",
                   ReadableTime(waits.time), most->rank)});
  waits.Explain();
}

}  // namespace

void FindLateRanks(Losses& losses, Proposals& proposals) {
  FindUnreadRank(losses, proposals);
  uint64_t waited = 0;
  for (const RankRow& row : losses.Ranks()) waited += row.root_wait;
  if (waited < losses.Floor()) return;

  // The ranks' own times leave out calls that wait for each other, as collective I/O does.
  std::set<CostId> own;
  for (const GraphPart& part : losses.TheGraph().Parts()) {
    for (const auto& [id, time] : part.costs) {
      if (time != 0) own.insert(id);
    }
  }
  LateRanks ranks(losses, proposals);
  for (const PathKind kind : {PathKind::kHost, PathKind::kKernel}) {
    const auto is_of_kind = [&](const Loss& loss) {
      return loss.cost.kind == kind && own.contains(loss.row.key.cost);
    };
    bool has_found = false;
    for (const Group& group : losses.GroupBy(is_of_kind, FunctionKey)) {
      if (group.time < losses.Floor()) break;
      has_found |= ranks.Examine({kind, &Cost::function, group.key}, group);
    }
    const Group all = losses.All(
        [&](const Loss& loss) { return is_of_kind(loss) && !IsBlocked(loss.cost.state); });
    if (!has_found && all.time >= losses.Floor()) ranks.Examine({kind, &Cost::function, {}}, all);
  }
}

}  // namespace gpuprof::advice
