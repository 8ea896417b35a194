#include "viewer-export/model/captures.h"

#include "viewer-export/base/invariant.h"

namespace gpuprof {

// A capture whose begin or end was lost reaches to its neighbour, so that no event is hidden.
Captures::Captures(const Trace& trace) {
  if (!trace.process.has_captures) return;
  Invariant(trace.survey.capture_edges.has_value(),
            "a trace's captures are found before it is read");
  std::vector edges = trace.survey.capture_edges.value_or(std::vector<Survey::CaptureEdge>());
  std::ranges::stable_sort(edges, {}, [](const auto& e) { return std::pair(e.number, !e.begins); });
  is_all_the_time_ = false;
  spans_.clear();
  for (const Survey::CaptureEdge& edge : edges) {
    const RunTime time = trace.clock.ToRun(edge.time);
    if (spans_.empty() || spans_.back().number != edge.number) {
      Span span{edge.begins ? time : RunTime::kEarliest, RunTime::kForEver, edge.number, 0};
      if (!spans_.empty()) {
        Span& last = spans_.back();
        if (last.end == RunTime::kForEver) last.end = std::max(last.begin, time - 1);
        span.begin = std::max(span.begin, last.end + 1);
        span.recorded_before = last.recorded_before + (last.end - last.begin);
      }
      spans_.push_back(span);
    }
    if (!edge.begins) spans_.back().end = std::max(spans_.back().begin, time);
  }
}

RunTime Captures::BeginOf(uint64_t number) const {
  const auto found = std::ranges::lower_bound(spans_, number, {}, &Span::number);
  return found == spans_.end() ? RunTime::kForEver : found->begin;
}

RunTime Captures::EndAround(RunTime time) const {
  const std::span<const Span> later = From(time);
  return !later.empty() && later[0].begin <= time ? later[0].end : time;
}

int64_t Captures::RecordedUntil(RunTime time) const {
  if (spans_.empty()) return 0;
  const std::span<const Span> later = From(time);
  const Span& span = later.empty() ? spans_.back() : later[0];
  return span.recorded_before + (std::clamp(time, span.begin, span.end) - span.begin);
}

int64_t Captures::RecordedBetween(RunTime from, RunTime to) const {
  if (from >= to) return 0;
  return is_all_the_time_ ? to - from : RecordedUntil(to) - RecordedUntil(from);
}

}  // namespace gpuprof
