#include "viewer-export/export/timeline.h"

#include <tuple>

namespace gpuprof {

bool Slice::operator<(const Slice& other) const {
  if (start != other.start) return start < other.start;
  // A range is added when it ends, so after the ranges inside it.
  return std::tie(other.end, kind, other.order) < std::tie(end, other.kind, order);
}

void Timeline::Add(const Range& range) {
  const Annotation& note = range.annotation;
  slices_.Add({range.start,
               range.end,
               note.label,
               {note.payload, note.seq, note.op_id},
               ++count_,
               range.tid,
               note.fields,
               range.nests ? Slice::Kind::kRange : Slice::Kind::kStartedRange,
               range.open});
}

void Timeline::Add(const Mark& mark) {
  const Annotation& note = mark.annotation;
  slices_.Add({mark.time,
               mark.time,
               note.label,
               {note.payload, note.seq, note.op_id},
               ++count_,
               mark.tid,
               note.fields,
               Slice::Kind::kMark,
               false});
}

void Timeline::Add(const Call& call) {
  first_call_ = std::min(first_call_, call.Start());
  last_call_ = std::max(last_call_, call.Start());
  slices_.Add({call.Start(),
               call.end,
               call.label,
               {call.correlation, call.stack, call.result},
               ++count_,
               call.tid,
               0,
               Slice::Kind::kCall,
               call.open});
}

void Timeline::Add(const Operation& operation, const Call* launch) {
  // A launch outside the window is not on the timeline.
  const bool has_flow =
      launch != nullptr && launch->Start() >= first_call_ && launch->Start() <= last_call_;
  slices_.Add({operation.start,
               operation.end,
               operation.label,
               {operation.correlation, operation.bytes, operation.graph_node},
               ++count_,
               operation.copies,
               static_cast<uint16_t>(operation.kind),
               Slice::Kind::kOperation,
               has_flow});
  if (!has_flow) return;
  slices_.Add({launch->Start(),
               launch->end,
               launch->label,
               {},
               count_,
               launch->tid,
               0,
               Slice::Kind::kFlowStart,
               false});
}

void Timeline::Finish(const std::function<void(const Slice&, const Track&)>& place) {
  for (slices_.Sort(); const Slice* slice = slices_.Front(); slices_.Pop()) {
    place(*slice, Place(*slice));
  }
}

Track Timeline::Place(const Slice& slice) {
  using enum Slice::Kind;
  Track track{0, slice.tid_or_copies,
              slice.kind == kStartedRange ? Track::Kind::kStartedRanges : Track::Kind::kThread};
  if (slice.kind == kOperation) {
    track = {uint64_t{slice.label->device} + 1, slice.label->stream.value_or(0),
             Track::Kind::kStream};
  }
  Lanes& lanes = lanes_[track];
  if (slice.kind == kOperation || slice.kind == kStartedRange) {
    track.lane = lanes.KeepApart(slice.start, slice.end);
  } else if (slice.kind == kFlowStart) {
    track.lane = lanes.last_call_lane;  // It sorts right after its call.
  } else if (slice.kind != kMark) {
    track.lane = lanes.Nest(slice.start, slice.end);
    if (slice.kind == kCall) lanes.last_call_lane = track.lane;
  }
  return track;
}

uint32_t Timeline::Lanes::Nest(int64_t start, int64_t end) {
  // Beyond these, searching every lane for every slice would take quadratic time.
  constexpr uint32_t kNestingLanes = 16;
  for (uint32_t lane = 0; lane < kNestingLanes; ++lane) {
    if (lane == open_ends_.size()) open_ends_.emplace_back();
    std::vector<int64_t>& ends = open_ends_[lane];
    while (!ends.empty() && ends.back() <= start) ends.pop_back();
    if (ends.empty() || end <= ends.back()) {
      ends.push_back(end);
      return lane;
    }
  }
  return kNestingLanes + KeepApart(start, end);
}

uint32_t Timeline::Lanes::KeepApart(int64_t start, int64_t end) {
  for (; !busy_.empty() && busy_.top().first <= start; busy_.pop()) free_.push(busy_.top().second);
  if (free_.empty()) free_.push(busy_.size());
  const uint32_t lane = free_.top();
  free_.pop();
  busy_.emplace(end, lane);
  return lane;
}

}  // namespace gpuprof
