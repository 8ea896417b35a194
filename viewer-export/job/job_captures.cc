#include "viewer-export/job/job_captures.h"

#include <fmt/core.h>

#include "viewer-export/base/error.h"
#include "viewer-export/model/captures.h"

namespace gpuprof {

// Each process counts only the captures that it has lived through, so they are matched by time.
std::vector<RankCapture> CapturesOfRank(Traces rank) {
  std::vector<RankCapture> parts;
  for (const Trace& trace : rank) {
    if (!trace.process.has_captures) continue;
    const RunTime first = std::max(trace.KeptFrom(), trace.clock.ToRun(trace.process.started_at));
    const RunTime last = std::max(first, trace.clock.ToRun(trace.LastSeen()));
    const Captures captures(trace);
    for (const Captures::Span& span : captures.From(first + 1)) {
      const RunTime begin = std::max(span.begin, first);
      const RunTime end = span.end == RunTime::kForEver ? std::max(begin, last) : span.end;
      parts.push_back({std::max<uint64_t>(span.number, 1) - 1, begin, end, 1});
    }
  }
  std::ranges::stable_sort(parts, {}, &RankCapture::begin);
  std::vector<RankCapture> merged;
  for (const RankCapture& part : parts) {
    if (merged.empty() || part.begin > merged.back().end) {
      merged.push_back(part);
      if (merged.size() == 1) continue;
      merged.back().number = std::max(part.number, merged[merged.size() - 2].number + 1);
    } else {
      RankCapture& all = merged.back();
      all = {std::max(all.number, part.number), all.begin, std::max(all.end, part.end),
             all.processes + 1};
    }
  }
  return merged;
}

void NarrowToCapture(Job& job, uint64_t number, const std::function<bool(Rank)>& is_selected) {
  const Window asked = job.reading.window;
  Window all{RunTime::kMax, RunTime::kMin, /*by_launch=*/true};
  uint64_t first = UINT64_MAX, last = 0;
  std::vector<Rank> without;
  for (const Traces traces : SplitByRank(job.run.traces)) {
    const Rank rank = traces[0].process.rank;
    if (!is_selected(rank)) continue;
    const std::vector<RankCapture> captures = CapturesOfRank(traces);
    if (!captures.empty()) {
      first = std::min(first, captures.front().number);
      last = std::max(last, captures.back().number);
    }
    const auto own = std::ranges::find(captures, number, &RankCapture::number);
    if (own == captures.end()) {
      without.push_back(rank);
      continue;
    }
    const Window window{asked.Clamp(own->begin), asked.Clamp(own->end + 1), /*by_launch=*/true};
    job.reading.rank_windows[rank] = window;
    all.from = std::min(all.from, window.from);
    all.to = std::max(all.to, window.to);
  }
  if (first > last) {
    // Without GPROF_CAPTURE, the whole run is the one capture.
    if (number == 0) return;
    throw Error(
        fmt::format("there is no capture {}: run {} has no separate captures", number, job.run.id));
  }
  if (all.from > all.to) {
    throw Error(fmt::format("there is no capture {}; run {} has {}, which `gpuprof info` lists",
                            number, job.run.id,
                            first == last ? fmt::format("only capture {}", first)
                                          : fmt::format("captures {} to {}", first, last)));
  }
  for (const Rank rank : without) {
    job.reading.rank_windows[rank] = {all.from, all.from};
    job.notes.Add(NoteKind::kNothingCaptured, fmt::format("no capture {} was recorded", number),
                  rank);
  }
  job.reading.window = all;
}

}  // namespace gpuprof
