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
                    transfer.peer.value_or(Rank{}),
                    transfer.tag.value_or(0),
                    transfer.number.has_value(),
                    transfer.peer.has_value(),
                    transfer.tag.has_value(),
                    transfer.starts};
  slices_.Add(owner);
}

void Timeline::AddToThread(const Slice& slice) {
  if (std::exchange(last_thread_, slice.owner) != slice.owner) order_.Add(0, slice.owner);
  slices_.Add(slice);
}

uint32_t Timeline::IndexOf(Stream stream) {
  const auto [found, is_new] = stream_indexes_.try_emplace(stream, streams_.size());
  if (is_new) {
    streams_.push_back(stream);
    order_.Add(GroupOf(stream.first), Raw(stream.second));
  }
  return found->second;
}

void Timeline::Add(const Range& range) {
  const Slice::Kind kind = range.nests ? Slice::Kind::kRange : Slice::Kind::kStartedRange;
  const Slice slice{range.start, range.end,  ++count_,          Raw(range.tid),
                    kind,        range.open, {range.annotation}};
  if (range.transfer != nullptr) AddTransfer(slice, *range.transfer);
  projection_.Add(range, range.annotation);
  AddToThread(slice);
}

void Timeline::Add(const TorchOperator& op) {
  const Range& range = op.range;
  const Slice::Kind kind = range.nests ? Slice::Kind::kOperator : Slice::Kind::kAsyncOperator;
  Slice slice{range.start, range.end, ++count_, Raw(range.tid), kind, range.open};
  slice.torch = {range.annotation.label, op.allocated, 0, op.stack, false};
  if (range.annotation.label->scope == format::Scope::kUserRange)
    projection_.Add(range, range.annotation);
  AddToThread(slice);
}

void Timeline::Add(const MemoryChange& change) {
  Slice slice{change.time, change.time, ++count_, Raw(change.tid), Slice::Kind::kMemoryChange};
  slice.torch = {change.label, change.bytes, change.address, change.stack, change.is_free};
  AddToThread(slice);
}

void Timeline::Add(const Mark& mark) {
  AddToThread({mark.time,
               mark.time,
               ++count_,
               Raw(mark.tid),
               Slice::Kind::kMark,
               false,
               {mark.annotation}});
}

void Timeline::Add(const Call& call) {
  if (!call.label->IsWait()) {
    first_call_ = std::min(first_call_, call.Start());
    last_call_ = std::max(last_call_, call.Start());
  }
  Slice slice{call.Start(), call.end, ++count_, Raw(call.tid), Slice::Kind::kCall, call.open};
  slice.call = {call.label, call.correlation, call.stack, call.result};
  AddToThread(slice);
}

void Timeline::Add(const Communication& communication) {
  const Call& call = communication.call;
  if (call.label->api != format::Api::kMpi) return;  // NCCL's show as ranges and kernels.
  Slice slice{call.Start(), call.end, ++count_, Raw(call.tid), Slice::Kind::kCall, call.open};
  slice.call = {call.label, CorrelationId::kNone, call.stack, call.result};
  for (const Transfer& transfer : communication.transfers) AddTransfer(slice, transfer);
  AddToThread(slice);
}

void Timeline::Add(const Polls& polls) {
  const Call& call = polls.call;
  Slice slice{call.Start(), call.end, ++count_, Raw(call.tid), Slice::Kind::kPolls};
  slice.call = {call.label, CorrelationId::kNone, call.stack, 0, polls.count, polls.total};
  AddToThread(slice);
}

void Timeline::Add(const Operation& operation, const Call* launch) {
  const uint32_t stream = IndexOf({operation.label->device, operation.label->StreamOrDefault()});
  // A launch outside the window is not on the timeline, and no viewer draws a flow back in time.
  const bool has_flow = launch != nullptr && launch->Start() >= first_call_ &&
                        launch->Start() <= std::min(last_call_, operation.start);
  Slice slice{operation.start, operation.end, ++count_, stream, Slice::Kind::kOperation};
  slice.gpu = {operation.label,  operation.correlation, operation.bytes, operation.graph_node,
               operation.copies, operation.kind,        has_flow};
  slices_.Add(slice);
  if (has_flow) {
    // Its end puts it before the call.
    Slice flow{launch->Start(), RunTime::kMax, count_, Raw(launch->tid), Slice::Kind::kFlowStart};
    flow.call = {launch->label, launch->correlation};
    slices_.Add(flow);
  }
}

void Timeline::Finish(const Placer& place, const TimelineCounters::Plot& plot) {
  projection_.Finish([&](const Annotation& annotation, const GpuWorkByStream& all) {
    for (const StreamWork& work : all.streams) {
      slices_.Add({work.start,
                   work.end,
                   ++count_,
                   IndexOf(projection_.Streams()[work.stream]),
                   Slice::Kind::kProjectedRange,
                   false,
                   {annotation}});
    }
  });
  slices_.Sort();
  const RunTime start = slices_.Front() != nullptr ? slices_.Front()->start : RunTime{};
  std::map<uint64_t, std::vector<Transfer>> transfers;  // By the `order` of their slice.
  // By the thread and correlation id of their call.
  std::map<std::pair<uint32_t, CorrelationId>, std::vector<uint64_t>> flows;
  for (; const Slice* slice = slices_.Front(); slices_.Pop()) {
    if (slice->kind == Slice::Kind::kTransfer) {
      transfers[slice->order].push_back(slice->AsTransfer());
    } else if (slice->kind == Slice::Kind::kFlowStart) {
      flows[{slice->owner, slice->call.correlation}].push_back(slice->order);
    } else {
      const auto own = transfers.extract(slice->order);
      const auto launched = slice->kind == Slice::Kind::kCall
                                ? flows.extract({slice->owner, slice->call.correlation})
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
  Track track{0, slice.owner, may_overlap ? Track::Kind::kStartedRanges : Track::Kind::kThread};
  if (slice.IsOnGpu()) {
    const auto [device, stream] = streams_[slice.owner];
    track = {GroupOf(device), Raw(stream),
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

uint32_t Timeline::Lanes::Nest(RunTime start, RunTime end) {
  // Beyond these, searching every lane for every slice would take quadratic time.
  constexpr uint32_t kNestingLanes = 16;
  for (uint32_t lane = 0; lane < kNestingLanes; ++lane) {
    if (lane == open_ends_.size()) open_ends_.emplace_back();
    std::vector<RunTime>& ends = open_ends_[lane];
    while (!ends.empty() && ends.back() <= start) ends.pop_back();
    if (ends.empty() || end <= ends.back()) {
      ends.push_back(end);
      return lane;
    }
  }
  return kNestingLanes + KeepApart(start, end);
}

uint32_t Timeline::Lanes::KeepApart(RunTime start, RunTime end) {
  for (; !busy_.empty() && busy_.top().first <= start; busy_.pop()) free_.push(busy_.top().second);
  if (free_.empty()) free_.push(busy_.size());
  const uint32_t lane = free_.top();
  free_.pop();
  busy_.emplace(end, lane);
  return lane;
}

}  // namespace gpuprof
