#include "viewer-export/job/runs.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "viewer-export/job/circles.h"
#include "viewer-export/job/placement.h"

namespace gpuprof {
namespace {

// Processes known, or believed, to belong to one job.
struct Group {
  std::string id;
  size_t rerun = 0;  // How many runs had the same id before.
  bool shared = false;
  bool guessed = false;
  uint32_t world_size = 0;
  std::set<Rank> ranks;
  std::set<std::string> lineages;
  uint64_t start = UINT64_MAX;  // Wall clock.
  uint64_t end = 0;
  std::vector<Trace> traces;

  void Add(Trace trace) {
    const Process& process = trace.process;
    // The lowest rank's id does not depend on which rank happened to start first.
    if (!trace.process_is_guessed && (ranks.empty() || process.rank < *ranks.begin())) {
      id = process.run;
    }
    shared |= process.run_is_shared;
    world_size = std::max(world_size, process.world_size);
    ranks.insert(process.rank);
    lineages.insert(process.lineage);
    start = std::min(start, WallStart(trace));
    end = std::max(end, WallEnd(trace));
    traces.push_back(std::move(trace));
  }

  // `later` has the same id, and starts after this has ended.
  bool IsRerunBy(const Group& later) const {
    return std::ranges::any_of(later.ranks, [&](Rank rank) { return ranks.contains(rank); }) &&
           std::ranges::none_of(later.lineages, [&](auto& one) { return lineages.contains(one); });
  }

  // `later` does not start before this.
  bool Accepts(const Group& later) const {
    if (later.start > end + kLaunchSlackNs) return false;
    if (later.guessed) return true;
    return !shared && !later.shared && world_size > 1 && world_size == later.world_size &&
           std::ranges::none_of(later.ranks, [&](Rank rank) { return ranks.contains(rank); });
  }
};

// A launcher's id can outlast a run, as in a shell that srun started. So the traces of one id are
// cut wherever none of their processes was alive.
std::vector<Group> SplitWhereNoneRan(std::vector<Trace> traces) {
  std::ranges::stable_sort(traces, {}, WallStart);
  std::vector<Group> parts;
  for (Trace& trace : traces) {
    if (parts.empty() || WallStart(trace) > parts.back().end) {
      parts.push_back({.id = trace.process.run, .guessed = trace.process_is_guessed});
    }
    parts.back().Add(std::move(trace));
  }
  return parts;
}

std::vector<Group> GroupById(std::vector<Trace> traces) {
  std::map<std::string, std::vector<Trace>> by_id;
  for (Trace& trace : traces) by_id[trace.process.run].push_back(std::move(trace));
  std::vector<Group> groups;
  for (auto& [id, its_traces] : by_id) {
    size_t runs = 0;
    for (Group& part : SplitWhereNoneRan(std::move(its_traces))) {
      if (runs == 0 || groups.back().IsRerunBy(part)) {
        part.rerun = runs++;
        groups.push_back(std::move(part));
      } else {
        for (Trace& trace : part.traces) groups.back().Add(std::move(trace));
      }
    }
  }
  std::ranges::stable_sort(groups, {}, &Group::start);
  return groups;
}

std::string PrintableId(std::string_view id) {
  std::string printable;
  for (const unsigned char byte : id) {
    const bool plain = byte >= ' ' && byte <= '~';
    printable += plain ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  }
  return printable.empty() ? "unnamed" : printable;
}

// One wall offset serves a whole boot, so that its processes keep their exact monotonic order even
// if the wall clock was stepped between their starts.
void FindRunStart(std::vector<Trace>& traces) {
  std::map<std::string_view, const Process*> first_of_boot;
  for (const Trace& trace : traces) {
    const Process*& first = first_of_boot[trace.process.boot_id];
    if (first == nullptr || trace.process.started_at < first->started_at) first = &trace.process;
  }
  const auto wall_of = [&](const Process& process) -> const Process& {
    return process.boot_id.empty() ? process : *first_of_boot[process.boot_id];
  };
  uint64_t start = UINT64_MAX;  // On the wall clock.
  for (const Trace& trace : traces) {
    // A guessed process may have started at any time before its last frame.
    const HostTime started_at =
        trace.process_is_guessed && traces.size() == 1 ? HostTime{} : trace.process.started_at;
    start = std::min(start, wall_of(trace.process).OnWallClock(started_at));
  }
  for (Trace& trace : traces) {
    trace.clock.run_start = HostTime{start} - wall_of(trace.process).wall_offset;
  }
}

}  // namespace

std::vector<Run> GroupIntoRuns(std::vector<Trace> traces) {
  PlaceProcesses(traces);
  std::vector<Group> jobs;
  for (Group& group : GroupById(std::move(traces))) {
    const auto job = std::find_if(jobs.rbegin(), jobs.rend(),
                                  [&](const Group& earlier) { return earlier.Accepts(group); });
    if (job == jobs.rend()) {
      jobs.push_back(std::move(group));
    } else {
      for (Trace& trace : group.traces) job->Add(std::move(trace));
    }
  }

  std::vector<Run> runs;
  for (Group& job : jobs) {
    std::ranges::sort(job.traces, {}, [](const Trace& trace) {
      return std::tuple(trace.process.rank, WallStart(trace), std::string_view(trace.path));
    });
    FindRunStart(job.traces);
    LinkGroups(job.traces, job.world_size);
    const std::string suffix = job.rerun == 0 ? "" : fmt::format("+{}", job.rerun);
    runs.push_back(
        {PrintableId(job.id) + suffix, job.world_size, std::move(job.traces), job.start});
  }
  return runs;
}

std::vector<Run> OpenRuns(const std::vector<std::string>& paths, Notes& notes, Team& team,
                          Wanted wanted) {
  std::vector<std::string> files;
  if (team.Leads()) files = FindTraces(paths, wanted);
  team.Broadcast(files);
  return GroupIntoRuns(OpenTraces(files, notes, team));
}

std::set<Rank> RanksOf(Traces traces) {
  std::set<Rank> ranks;
  for (const Trace& trace : traces) ranks.insert(trace.process.rank);
  return ranks;
}

std::vector<Traces> SplitByRank(Traces traces) {
  std::vector<Traces> ranks;
  while (!traces.empty()) {
    const auto end = std::ranges::find_if(
        traces, [&](const Trace& trace) { return trace.process.rank != traces[0].process.rank; });
    ranks.emplace_back(traces.begin(), end);
    traces = {end, traces.end()};
  }
  return ranks;
}

std::vector<Traces> ShareOut(Traces traces, size_t members) {
  const auto weight_of = [](Traces some) {
    return static_cast<double>(BytesOf(some) + some.size());
  };
  const double all = weight_of(traces);
  double before = 0;
  std::vector<Traces> shares(members);
  for (const Traces rank : SplitByRank(traces)) {
    const double weight = weight_of(rank);
    Traces& share = shares[std::min<size_t>((before + weight / 2) / all * members, members - 1)];
    share = {share.empty() ? rank.begin() : share.begin(), rank.end()};
    before += weight;
  }
  return shares;
}

std::string_view ProgramOf(Traces traces) {
  if (traces.empty()) return {};
  return std::ranges::max_element(traces, {}, &Trace::bytes)->process.program;
}

std::string DescribeTraces(Traces traces) {
  RunTime end{};
  for (const Trace& trace : traces) end = std::max(end, trace.clock.ToRun(trace.LastSeen()));
  return fmt::format("{}, {}, {} {}, {:.3f} s", ProgramOf(traces), DescribeRanks(RanksOf(traces)),
                     traces.size(), traces.size() == 1 ? "process" : "processes", Raw(end) / 1e9);
}

std::string DescribeRun(const Run& run, Traces traces) {
  return fmt::format("Run {}: {}", run.id, DescribeTraces(traces));
}

void NoteMissingRanks(const Run& run, Notes& notes) {
  std::vector<std::pair<Rank, Rank>> missing;
  uint64_t expected = 0;
  const auto reach = [&](uint64_t rank) {
    rank = std::min<uint64_t>(rank, run.world_size);
    if (rank > expected)
      missing.emplace_back(static_cast<Rank>(expected), static_cast<Rank>(rank - 1));
    expected = rank + 1;
  };
  for (const Trace& trace : run.traces) reach(Raw(trace.process.rank));
  reach(run.world_size);
  if (missing.empty()) return;
  notes.Add(NoteKind::kRanksMissing,
            fmt::format("run {} had {} ranks, but there is no trace of {}", run.id, run.world_size,
                        DescribeRankSpans(missing)));
}

}  // namespace gpuprof
