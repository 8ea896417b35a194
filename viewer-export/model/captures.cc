#include "viewer-export/model/captures.h"

#include "viewer-export/input/gprof/survey.h"

namespace gpuprof {
namespace {

using format::Kind;

struct Edge {
  uint64_t number;
  int64_t time;
  bool begins;
};

bool IsEdge(Kind kind) { return kind == Kind::kCaptureBegin || kind == Kind::kCaptureEnd; }

// By number, and within that as they were written.
std::vector<Edge> ReadEdges(const TraceFile& file) {
  std::vector<Edge> edges;
  StackTable stacks;
  EventDecoder decoder(file.to_run_time, stacks, [&](const Event& event) {
    if (!IsEdge(event.kind)) return;
    edges.push_back(
        {event.Get(format::Field::kCount), event.time, event.kind == Kind::kCaptureBegin});
  });
  FrameReader reader(file.bytes);
  for (auto frame = reader.After(0); frame; frame = reader.After(frame->end)) {
    if (FrameHolds(frame->message, IsEdge)) decoder.Decode(frame->message);
  }
  std::ranges::stable_sort(edges, {}, [](const Edge& e) { return std::pair(e.number, !e.begins); });
  return edges;
}

}  // namespace

// A capture whose begin or end was lost reaches to its neighbour, so that no event is hidden.
Captures::Captures(const TraceFile& file) {
  if (!file.process.has_captures) return;
  is_all_the_time_ = false;
  spans_.clear();
  for (const Edge& edge : ReadEdges(file)) {
    if (spans_.empty() || spans_.back().number != edge.number) {
      Span span{edge.begins ? edge.time : -kMaxTime, kForEver, edge.number, 0};
      if (!spans_.empty()) {
        Span& last = spans_.back();
        if (last.end == kForEver) last.end = std::max(last.begin, edge.time - 1);
        span.begin = std::max(span.begin, last.end + 1);
        span.recorded_before = last.recorded_before + last.end - last.begin;
      }
      spans_.push_back(span);
    }
    if (!edge.begins) spans_.back().end = std::max(spans_.back().begin, edge.time);
  }
}

int64_t Captures::BeginOf(uint64_t number) const {
  const auto found = std::ranges::lower_bound(spans_, number, {}, &Span::number);
  return found == spans_.end() ? kForEver : found->begin;
}

int64_t Captures::EndAround(int64_t time) const {
  const std::span<const Span> later = From(time);
  return !later.empty() && later[0].begin <= time ? later[0].end : time;
}

int64_t Captures::RecordedUntil(int64_t time) const {
  if (spans_.empty()) return 0;
  const std::span<const Span> later = From(time);
  const Span& span = later.empty() ? spans_.back() : later[0];
  return span.recorded_before + (std::clamp(time, span.begin, span.end) - span.begin);
}

int64_t Captures::RecordedBetween(int64_t from, int64_t to) const {
  if (from >= to) return 0;
  return is_all_the_time_ ? to - from : RecordedUntil(to) - RecordedUntil(from);
}

}  // namespace gpuprof
