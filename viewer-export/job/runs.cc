#include "viewer-export/job/runs.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace gpuprof {
namespace {

// Ranks that never wait for each other can finish before the launcher has started the last one.
constexpr uint64_t kLaunchSlackNs = 1'000'000'000;

uint64_t WallStart(const TraceFile& trace) {
  return trace.process.started_at + trace.process.wall_offset;
}

// Processes known, or believed, to belong to one job.
struct Group {
  std::string id;
  bool shared = false;
  bool guessed = false;
  uint32_t world_size = 0;
  std::set<uint32_t> ranks;
  uint64_t start = UINT64_MAX;  // Wall clock.
  uint64_t end = 0;
  std::vector<TraceFile> traces;

  void Add(TraceFile trace) {
    const Process& process = trace.process;
    // The lowest rank's id does not depend on which rank happened to start first.
    if (!trace.process_is_guessed && (ranks.empty() || process.rank < *ranks.begin())) {
      id = process.run;
    }
    shared |= process.run_is_shared;
    world_size = std::max(world_size, process.world_size);
    ranks.insert(process.rank);
    start = std::min(start, WallStart(trace));
    end = std::max(end, std::max(trace.alive_at, process.started_at) + process.wall_offset);
    traces.push_back(std::move(trace));
  }

  // `later` does not start before this.
  bool Accepts(const Group& later) const {
    if (later.start > end + kLaunchSlackNs) return false;
    if (later.guessed) return true;
    return !shared && !later.shared && world_size > 1 && world_size == later.world_size &&
           std::ranges::none_of(later.ranks, [&](uint32_t rank) { return ranks.contains(rank); });
  }
};

std::vector<Group> GroupById(std::vector<TraceFile> traces) {
  std::map<std::string, Group> by_id;
  for (TraceFile& trace : traces) {
    Group& group = by_id[trace.process.run];
    group.id = trace.process.run;
    group.guessed = trace.process_is_guessed;
    group.Add(std::move(trace));
  }
  std::vector<Group> groups;
  groups.reserve(by_id.size());
  for (auto& [id, group] : by_id) groups.push_back(std::move(group));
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
void AlignClocks(std::vector<TraceFile>& traces) {
  std::map<std::string_view, const Process*> first_of_boot;
  for (const TraceFile& trace : traces) {
    const Process*& first = first_of_boot[trace.process.boot_id];
    if (first == nullptr || trace.process.started_at < first->started_at) first = &trace.process;
  }
  uint64_t origin = UINT64_MAX;
  for (TraceFile& trace : traces) {
    const Process& process = trace.process;
    trace.to_run_time =
        process.boot_id.empty() ? process.wall_offset : first_of_boot[process.boot_id]->wall_offset;
    // A guessed process may have started at any time before its last frame.
    const uint64_t started_at =
        trace.process_is_guessed && traces.size() == 1 ? 0 : process.started_at;
    origin = std::min(origin, started_at + trace.to_run_time);
  }
  for (TraceFile& trace : traces) trace.to_run_time -= origin;
}

}  // namespace

std::vector<Run> GroupIntoRuns(std::vector<TraceFile> traces) {
  std::vector<Group> jobs;
  for (Group& group : GroupById(std::move(traces))) {
    const auto job = std::find_if(jobs.rbegin(), jobs.rend(),
                                  [&](const Group& earlier) { return earlier.Accepts(group); });
    if (job == jobs.rend()) {
      jobs.push_back(std::move(group));
    } else {
      for (TraceFile& trace : group.traces) job->Add(std::move(trace));
    }
  }

  std::vector<Run> runs;
  for (Group& job : jobs) {
    std::ranges::sort(job.traces, {}, [](const TraceFile& trace) {
      return std::tuple(trace.process.rank, WallStart(trace), std::string_view(trace.bytes.path));
    });
    AlignClocks(job.traces);
    runs.push_back({PrintableId(job.id), job.world_size, std::move(job.traces)});
  }
  return runs;
}

std::vector<std::span<const TraceFile>> SplitByRank(std::span<const TraceFile> traces) {
  std::vector<std::span<const TraceFile>> ranks;
  while (!traces.empty()) {
    const auto end = std::ranges::find_if(traces, [&](const TraceFile& trace) {
      return trace.process.rank != traces[0].process.rank;
    });
    ranks.emplace_back(traces.begin(), end);
    traces = {end, traces.end()};
  }
  return ranks;
}

std::string DescribeTraces(const std::string& run_id, std::span<const TraceFile> traces) {
  std::set<uint32_t> ranks;
  uint64_t end = 0;
  const TraceFile* largest = traces.data();  // Rather than a wrapper script.
  for (const TraceFile& trace : traces) {
    ranks.insert(trace.process.rank);
    end = std::max(end, std::max(trace.alive_at, trace.process.started_at) + trace.to_run_time);
    if (trace.bytes.Size() > largest->bytes.Size()) largest = &trace;
  }
  return fmt::format("Run {}: {}, {}, {} {}, {:.3f} s", run_id, largest->process.program,
                     DescribeRanks(ranks), traces.size(),
                     traces.size() == 1 ? "process" : "processes", end / 1e9);
}

std::string PointToLast(std::span<const TraceFile> traces) {
  bool running = false, unclean = false;
  for (const TraceFile& trace : traces) {
    running |= trace.running;
    unclean |= trace.Ended() == "unclean";
  }
  if (!running && !unclean) return "";
  return running ? "Still running. If it hangs, `--report last` shows what each thread is in.\n"
                 : "Ended uncleanly. `--report last` shows what each thread was in.\n";
}

void NoteMissingRanks(const Run& run, Notes& notes) {
  std::vector<std::pair<uint32_t, uint32_t>> missing;
  uint64_t expected = 0;
  const auto reach = [&](uint64_t rank) {
    rank = std::min<uint64_t>(rank, run.world_size);
    if (rank > expected) missing.emplace_back(expected, rank - 1);
    expected = rank + 1;
  };
  for (const TraceFile& trace : run.traces) reach(trace.process.rank);
  reach(run.world_size);
  if (missing.empty()) return;
  notes.Add(fmt::format("run {} had {} ranks, but there is no trace of {}", run.id, run.world_size,
                        DescribeRankSpans(missing)));
}

}  // namespace gpuprof
