#include "viewer-export/export/timeline.h"

#include <tuple>

namespace gpuprof {

bool Slice::operator<(const Slice& other) const {
  if (start != other.start) return start < other.start;
  // A range is added when it ends, so after the ranges inside it.
  return std::tie(other.end, kind, other.order) < std::tie(end, other.kind, order);
}

Transfer Slice::AsTransfer() const {
  const auto when = [](bool is_known, auto value) {
    return is_known ? std::optional(value) : std::nullopt;
  };
  return {transfer.label,
          when(transfer.has_number, transfer.number),
          when(transfer.has_peer, transfer.peer),
          when(transfer.has_tag, transfer.tag),
          transfer.bytes,
          transfer.starts};
}

void Timeline::AddTransfer(Slice owner, const Transfer& transfer) {
  owner.kind = Slice::Kind::kTransfer;
  owner.transfer = {transfer.label,
                    transfer.number.value_or(0),
                    transfer.bytes,
                    transfer.peer.value_or(0),
                    transfer.tag.value_or(0),
                    transfer.number.has_value(),
                    transfer.peer.has_value(),
                    transfer.tag.has_value(),
                    transfer.starts};
  slices_.Add(owner);
}

void Timeline::Add(const Range& range) {
  const Slice::Kind kind = range.nests ? Slice::Kind::kRange : Slice::Kind::kStartedRange;
  const Slice slice{range.start, range.end,  ++count_,          range.tid,
                    kind,        range.open, {range.annotation}};
  if (range.transfer != nullptr) AddTransfer(slice, *range.transfer);
  slices_.Add(slice);
}

void Timeline::Add(const TorchOperator& op) {
  const Range& range = op.range;
  const Slice::Kind kind = range.nests ? Slice::Kind::kOperator : Slice::Kind::kAsyncOperator;
  Slice slice{range.start, range.end, ++count_, range.tid, kind, range.open};
  slice.torch = {range.annotation.label, op.allocated, 0, op.stack, false};
  slices_.Add(slice);
}

void Timeline::Add(const MemoryChange& change) {
  Slice slice{change.time, change.time, ++count_, change.tid, Slice::Kind::kMemoryChange};
  slice.torch = {change.label, change.bytes, change.address, change.stack, change.is_free};
  slices_.Add(slice);
}

void Timeline::Add(const Mark& mark) {
  slices_.Add(
      {mark.time, mark.time, ++count_, mark.tid, Slice::Kind::kMark, false, {mark.annotation}});
}

void Timeline::Add(const Call& call) {
  if (!call.label->IsWait()) {
    first_call_ = std::min(first_call_, call.Start());
    last_call_ = std::max(last_call_, call.Start());
  }
  Slice slice{call.Start(), call.end, ++count_, call.tid, Slice::Kind::kCall, call.open};
  slice.call = {call.label, call.correlation, call.stack, call.result};
  slices_.Add(slice);
}

void Timeline::Add(const Communication& communication) {
  const Call& call = communication.call;
  if (call.label->api != format::Api::kMpi) return;  // NCCL's show as ranges and kernels.
  Slice slice{call.Start(), call.end, ++count_, call.tid, Slice::Kind::kCall, call.open};
  slice.call = {call.label, 0, call.stack, call.result};
  for (const Transfer& transfer : communication.transfers) AddTransfer(slice, transfer);
  slices_.Add(slice);
}

void Timeline::Add(const Polls& polls) {
  const Call& call = polls.call;
  Slice slice{call.Start(), call.end, ++count_, call.tid, Slice::Kind::kPolls};
  slice.call = {call.label, 0, call.stack, 0, polls.count, polls.total};
  slices_.Add(slice);
}

void Timeline::Add(const Operation& operation, const Call* launch) {
  counters_.Add(operation, launch);
  // A launch outside the window is not on the timeline.
  const bool has_flow =
      launch != nullptr && launch->Start() >= first_call_ && launch->Start() <= last_call_;
  Slice slice{operation.start, operation.end, ++count_, 0, Slice::Kind::kOperation};
  slice.gpu = {operation.label,  operation.correlation, operation.bytes, operation.graph_node,
               operation.copies, operation.kind,        has_flow};
  slices_.Add(slice);
  if (has_flow) {
    slices_.Add({launch->Start(), launch->end, count_, launch->tid, Slice::Kind::kFlowStart});
  }
}

void Timeline::Finish(const Placer& place, const TimelineCounters::Plot& plot) {
  slices_.Sort();
  const int64_t start = slices_.Front() != nullptr ? slices_.Front()->start : 0;
  std::map<uint64_t, std::vector<Transfer>> transfers;  // By the `order` of their slice.
  for (; const Slice* slice = slices_.Front(); slices_.Pop()) {
    if (slice->kind == Slice::Kind::kTransfer) {
      transfers[slice->order].push_back(slice->AsTransfer());
    } else {
      const auto own = transfers.extract(slice->order);
      place(*slice, Place(*slice), own ? own.mapped() : std::span<const Transfer>());
    }
  }
  counters_.Finish(start, plot);
}

Track Timeline::Place(const Slice& slice) {
  using enum Slice::Kind;
  const bool may_overlap = slice.kind == kStartedRange || slice.kind == kAsyncOperator;
  Track track{0, slice.tid, may_overlap ? Track::Kind::kStartedRanges : Track::Kind::kThread};
  if (slice.kind == kOperation) {
    track = {uint64_t{slice.gpu.label->device} + 1, slice.gpu.label->stream.value_or(0),
             Track::Kind::kStream};
  }
  if (slice.kind == kCall && slice.call.label->IsWait()) track.kind = Track::Kind::kWaits;
  if (slice.kind == kPolls) track.kind = Track::Kind::kPolls;
  Lanes& lanes = lanes_[track];
  if (slice.kind == kOperation || may_overlap) {
    track.lane = lanes.KeepApart(slice.start, slice.end);
  } else if (slice.kind == kFlowStart) {
    track.lane = lanes.last_call_lane;  // It sorts right after its call.
  } else if (slice.kind != kMark && slice.kind != kMemoryChange) {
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
