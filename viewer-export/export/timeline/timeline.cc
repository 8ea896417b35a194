#include "viewer-export/export/timeline/timeline.h"

#include <tuple>

namespace gpuprof {

bool Slice::operator<(const Slice& other) const {
  if (start != other.start) return start < other.start;
  if (IsOnGpu() != other.IsOnGpu()) return other.IsOnGpu();  // A flow starts before it ends.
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

void Timeline::AddToThread(const Slice& slice) {
  if (std::exchange(last_tid_, slice.tid) != slice.tid) order_.Add(0, slice.tid);
  slices_.Add(slice);
}

uint32_t Timeline::IndexOf(Stream stream) {
  const auto [found, is_new] = stream_indexes_.try_emplace(stream, streams_.size());
  if (is_new) {
    streams_.push_back(stream);
    order_.Add(uint64_t{stream.first} + 1, stream.second);
  }
  return found->second;
}

void Timeline::Add(const Range& range) {
  const Slice::Kind kind = range.nests ? Slice::Kind::kRange : Slice::Kind::kStartedRange;
  const Slice slice{range.start, range.end,  ++count_,          range.tid,
                    kind,        range.open, {range.annotation}};
  if (range.transfer != nullptr) AddTransfer(slice, *range.transfer);
  projection_.Add(range);
  AddToThread(slice);
}

void Timeline::Add(const TorchOperator& op) {
  const Range& range = op.range;
  const Slice::Kind kind = range.nests ? Slice::Kind::kOperator : Slice::Kind::kAsyncOperator;
  Slice slice{range.start, range.end, ++count_, range.tid, kind, range.open};
  slice.torch = {range.annotation.label, op.allocated, 0, op.stack, false};
  if (range.annotation.label->scope == format::Scope::kUserRange) projection_.Add(range);
  AddToThread(slice);
}

void Timeline::Add(const MemoryChange& change) {
  Slice slice{change.time, change.time, ++count_, change.tid, Slice::Kind::kMemoryChange};
  slice.torch = {change.label, change.bytes, change.address, change.stack, change.is_free};
  AddToThread(slice);
}

void Timeline::Add(const Mark& mark) {
  AddToThread(
      {mark.time, mark.time, ++count_, mark.tid, Slice::Kind::kMark, false, {mark.annotation}});
}

void Timeline::Add(const Call& call) {
  if (!call.label->IsWait()) {
    first_call_ = std::min(first_call_, call.Start());
    last_call_ = std::max(last_call_, call.Start());
  }
  Slice slice{call.Start(), call.end, ++count_, call.tid, Slice::Kind::kCall, call.open};
  slice.call = {call.label, call.correlation, call.stack, call.result};
  AddToThread(slice);
}

void Timeline::Add(const Communication& communication) {
  const Call& call = communication.call;
  if (call.label->api != format::Api::kMpi) return;  // NCCL's show as ranges and kernels.
  Slice slice{call.Start(), call.end, ++count_, call.tid, Slice::Kind::kCall, call.open};
  slice.call = {call.label, 0, call.stack, call.result};
  for (const Transfer& transfer : communication.transfers) AddTransfer(slice, transfer);
  AddToThread(slice);
}

void Timeline::Add(const Polls& polls) {
  const Call& call = polls.call;
  Slice slice{call.Start(), call.end, ++count_, call.tid, Slice::Kind::kPolls};
  slice.call = {call.label, 0, call.stack, 0, polls.count, polls.total};
  AddToThread(slice);
}

void Timeline::Add(const Operation& operation, const Call* launch) {
  counters_.Add(operation, launch);
  const uint32_t stream = IndexOf({operation.label->device, operation.label->stream.value_or(0)});
  if (launch != nullptr) projection_.Add(*launch, {stream, operation.start, operation.end});
  // A launch outside the window is not on the timeline, and no viewer draws a flow back in time.
  const bool has_flow = launch != nullptr && launch->Start() >= first_call_ &&
                        launch->Start() <= std::min(last_call_, operation.start);
  Slice slice{operation.start, operation.end, ++count_, stream, Slice::Kind::kOperation};
  slice.gpu = {operation.label,  operation.correlation, operation.bytes, operation.graph_node,
               operation.copies, operation.kind,        has_flow};
  slices_.Add(slice);
  if (has_flow) {
    // Its end puts it before the call.
    Slice flow{launch->Start(), INT64_MAX, count_, launch->tid, Slice::Kind::kFlowStart};
    flow.call = {launch->label, launch->correlation};
    slices_.Add(flow);
  }
}

void Timeline::Finish(const Placer& place, const TimelineCounters::Plot& plot) {
  projection_.Finish([&](const Annotation& annotation, const StreamExtent& work) {
    slices_.Add({work.start,
                 work.end,
                 ++count_,
                 work.stream,
                 Slice::Kind::kProjectedRange,
                 false,
                 {annotation}});
  });
  slices_.Sort();
  const int64_t start = slices_.Front() != nullptr ? slices_.Front()->start : 0;
  std::map<uint64_t, std::vector<Transfer>> transfers;  // By the `order` of their slice.
  // By the thread and correlation id of their call.
  std::map<std::pair<uint32_t, uint64_t>, std::vector<uint64_t>> flows;
  for (; const Slice* slice = slices_.Front(); slices_.Pop()) {
    if (slice->kind == Slice::Kind::kTransfer) {
      transfers[slice->order].push_back(slice->AsTransfer());
    } else if (slice->kind == Slice::Kind::kFlowStart) {
      flows[{slice->tid, slice->call.correlation}].push_back(slice->order);
    } else {
      const auto own = transfers.extract(slice->order);
      const auto launched = slice->kind == Slice::Kind::kCall
                                ? flows.extract({slice->tid, slice->call.correlation})
                                : decltype(flows)::node_type();
      place({*slice, Place(*slice), own ? own.mapped() : std::span<const Transfer>(),
             launched ? launched.mapped() : std::span<const uint64_t>()});
    }
  }
  counters_.Finish(start, plot);
}

Track Timeline::Place(const Slice& slice) {
  using enum Slice::Kind;
  const bool may_overlap = slice.kind == kStartedRange || slice.kind == kAsyncOperator;
  Track track{0, slice.tid, may_overlap ? Track::Kind::kStartedRanges : Track::Kind::kThread};
  if (slice.IsOnGpu()) {
    const auto [device, stream] = streams_[slice.tid];
    track = {uint64_t{device} + 1, stream,
             slice.kind == kOperation ? Track::Kind::kStream : Track::Kind::kStreamRanges};
  }
  if (slice.kind == kCall && slice.call.label->IsWait()) track.kind = Track::Kind::kWaits;
  if (slice.kind == kPolls) {
    const bool is_mpi = slice.call.label->api == format::Api::kMpi;
    track.kind = is_mpi ? Track::Kind::kPolls : Track::Kind::kQueries;
  }
  Lanes& lanes = lanes_[track];
  if (slice.kind == kOperation || may_overlap) {
    track.lane = lanes.KeepApart(slice.start, slice.end);
  } else if (!slice.IsInstant()) {
    track.lane = lanes.Nest(slice.start, slice.end);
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
