#include "viewer-export/job/job_steps.h"

#include <fmt/core.h>

#include <mutex>

#include "viewer-export/base/error.h"
#include "viewer-export/base/parallel.h"

namespace gpuprof {
namespace {

FoundSteps StepsOfRank(Traces rank, std::string_view step_name) {
  FoundSteps best;
  for (const Trace& trace : rank) {
    StepFinder finder(step_name);
    Notes said_by_the_last_pass;
    ReadTrace(trace, {}, finder, said_by_the_last_pass);
    best.Merge(finder.Take());
  }
  return best;
}

struct RankWindows {
  std::map<Rank, Window> windows;

  void Merge(RankWindows& other) { windows.merge(other.windows); }
};

}  // namespace

JobSteps::JobSteps(Traces share, std::string_view step_name, Notes& notes, Team& team) {
  const std::vector<Traces> ranks = SplitByRank(share);
  StepTally tally;
  std::mutex mutex;
  ParallelFor(ranks.size(), [&](size_t i) {
    const FoundSteps found = StepsOfRank(ranks[i], step_name);
    const auto& [on_host, on_gpu] = found.spans;
    if (on_host.empty()) return;
    const Process& process = found.trace->process;
    const std::lock_guard lock(mutex);
    tally.Add(found);
    const auto store = [&](const std::vector<StepSpan>& spans) {
      return spans_.Append(spans.data(), spans.size() * sizeof(StepSpan));
    };
    ranks_[process.rank] = {{found.marker, on_host.size()},
                            {0, {}, process.pid, process.started_at, found.tid},
                            store(on_host),
                            on_gpu.empty() ? std::nullopt : std::optional(store(on_gpu))};
  });
  team.Pool(tally);
  series_ = tally.Resolve();
  std::erase_if(ranks_,
                [&](auto& rank) { return !series_.first_steps.contains(rank.second.shape); });

  Notes unlike;
  for (const Traces rank : ranks) {
    if (series_.steps.empty() || ranks_.contains(rank[0].process.rank)) continue;
    unlike.Add(NoteKind::kStepsUnclear,
               "no steps like those of the other ranks, whose times are used; --step names the "
               "range that marks one",
               rank[0].process.rank);
  }
  team.Pool(unlike);
  notes.Merge(unlike);
}

RankSteps JobSteps::OfRank(const Trace& trace) const {
  RankSteps steps;
  if (const auto own = ranks_.find(trace.process.rank); own != ranks_.end()) {
    const Stored& stored = own->second;
    const auto read = [&](uint64_t place) {
      std::vector<StepSpan> spans(stored.shape.second);
      spans_.Read(place, spans.data(), spans.size() * sizeof(StepSpan));
      return spans;
    };
    steps = stored.without_spans;
    steps.first = series_.first_steps.at(stored.shape);
    steps.spans.on_host = read(stored.on_host);
    if (stored.on_gpu) steps.spans.on_gpu = read(*stored.on_gpu);
    return steps;
  }
  // A correction changes far too slowly for it to matter at which of the two times it is taken.
  const auto on_own_clock = [&](CommonTime time) {
    const RunTime near{Raw(time)};
    return near - (trace.clock.ToCommon(near) - time);
  };
  for (const JobStep& step : series_.steps) {
    steps.spans.on_host.push_back({on_own_clock(step.start), on_own_clock(step.end)});
  }
  return steps;
}

StepInterval ChosenSteps(const StepSeries& series, StepChoice choice) {
  const uint64_t count = series.steps.size();
  if (count == 0) {
    throw Error(
        "found no steps: no range and no pattern of calls repeats; put an NVTX range or a "
        "record_function block around the step, or choose a time with --from and --to");
  }
  if (choice.steady) return {series.warm_up, count};
  if (choice.first >= count) {
    throw Error(fmt::format("there is no step {}; the run has {}, counted from 0", choice.first,
                            series.Describe()));
  }
  return {choice.first, std::min(choice.last, count - 1) + 1};
}

void NarrowToSteps(Job& job, Traces share, StepInterval steps, Team& team) {
  const Window asked = job.reading.window;
  RankWindows ranks;
  for (const Traces rank : SplitByRank(share)) {
    const RankSteps own = job.steps->OfRank(rank[0]);
    const std::vector<StepSpan>& spans = own.spans.on_host;
    const auto index_of = [&](uint64_t step) {
      return std::clamp(step, own.first, own.first + spans.size()) - own.first;
    };
    const uint64_t first = index_of(steps.first), end = index_of(steps.end);
    const RunTime to = end == 0 ? spans[0].start : spans[end - 1].end;
    const RunTime from = first < end ? spans[first].start : to;
    ranks.windows[rank[0].process.rank] = {asked.Clamp(from), asked.Clamp(to), /*by_launch=*/true};
  }
  team.Pool(ranks);
  Window& all = job.reading.window = {RunTime::kMax, RunTime::kMin, /*by_launch=*/true};
  for (const auto& [rank, window] : ranks.windows) {
    all.from = std::min(all.from, window.from);
    all.to = std::max(all.to, window.to);
  }
  job.reading.rank_windows = std::move(ranks.windows);
}

}  // namespace gpuprof
