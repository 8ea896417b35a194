#include "viewer-export/derive/graph/stream_lanes.h"

#include <algorithm>

#include "viewer-export/derive/idle_causes.h"
#include "viewer-export/model/cuda_calls.h"

namespace gpuprof {
namespace {

// CUDA makes a launch wait when about a thousand are queued.
constexpr size_t kDeepQueue = 512;
constexpr int64_t kLongestPauseInSeries = 500'000;  // Of copies.
constexpr int64_t kEmptyKernel = 3'000;

bool BlocksItsCaller(const Operation& copy, const Label& call) {
  using format::Direction, format::Memory;
  const Label& label = *copy.label;
  if (call.role != format::Role::kCopy || label.direction == Direction::kDeviceToDevice ||
      label.direction == Direction::kPeerToPeer) {
    return false;
  }
  return !cuda::IsAsynchronous(call) || label.source_memory == Memory::kPageable ||
         label.target_memory == Memory::kPageable;
}

}  // namespace

StreamLanes::Stream& StreamLanes::StreamOf(const Label& operation) {
  const auto [found, is_new] =
      streams_.try_emplace({operation.device, operation.StreamOrDefault()});
  if (is_new) {
    found->second.lane = graph_.lanes.size();
    graph_.lanes.push_back({.is_stream = true, .leads = true, .ends_job = true});
  }
  return found->second;
}

// The post need not come in its lane's order, since it begins no stretch.
std::optional<Edge> StreamLanes::PostAt(const Label& operation, CommonTime time) {
  if (time < graph_.Start()) return std::nullopt;
  const Edge edge = graph_.NewEdge();
  graph_.nodes.Add({.time = time,
                    .key = edge.key,
                    .lane = StreamOf(operation).lane,
                    .cost = Stretch::kSame,
                    .uses = edge.uses,
                    .op = Node::Op::kPost,
                    .phase = Node::kAddedPost,
                    .is_local = true});
  return edge;
}

// Frameworks make a blocking copy out of an asynchronous one and a stream synchronisation.
void StreamLanes::AddSynchronisation(const Call& call) {
  synchronisations_.Add(call);
  if (!cuda::SynchronisesStream(*call.label)) pauses_.Add(call.correlation);
}

bool StreamLanes::FollowsCopy(const Operation& operation, const Stream& stream) {
  if (count_ == 0) pauses_.Sort();
  bool has_paused = false;
  for (; pauses_.Front() != nullptr && *pauses_.Front() < operation.correlation; pauses_.Pop()) {
    has_paused = true;
  }
  return operation.kind == format::Kind::kMemcpy && stream.copied == operation.label->direction &&
         !has_paused && graph_.Common(operation.start) - stream.free < kLongestPauseInSeries;
}

void StreamLanes::AwaitAnyWork(const Call& call, bool is_inferred, bool if_seen) {
  graph_.awaits_gpu_work = true;
  Edge edge = graph_.OfProcess(Meeting::kGpuWork);
  edge.is_inferred = is_inferred;
  edge.if_seen = if_seen;
  threads_.Add(ThreadSpan::Kind::kAwait, graph_.Common(call.end), call, edge);
}

// Those for which no dependency came wait for all work that had ended when they returned.
void StreamLanes::TakeSynchronisations(std::optional<CorrelationId> before) {
  if (!std::exchange(has_dependencies_, true)) synchronisations_.Sort();
  for (; const Call* call = synchronisations_.Front(); synchronisations_.Pop()) {
    if (before && call->correlation >= *before) return;
    const bool is_of_device = cuda::NameHas(*call->label, "DeviceSynchronize") ||
                              cuda::NameHas(*call->label, "CtxSynchronize");
    AwaitAnyWork(*call, !is_of_device);
  }
}

void StreamLanes::Add(const Dependency& dependency) {
  if (dependency.stream || dependency.via == Dependency::Via::kContext) return;
  TakeSynchronisations(dependency.waiter);
  const Call* call = synchronisations_.Front();
  if (call == nullptr || call->correlation != dependency.waiter) return;
  if (const Awaited& awaited = dependency.awaited; awaited.label != nullptr) {
    // The GPU's clock may be a little ahead.
    const CommonTime end = graph_.Common(call->end);
    if (const auto edge = PostAt(*awaited.label, std::min(graph_.Common(awaited.end), end))) {
      threads_.Add(ThreadSpan::Kind::kAwait, end, *call, *edge);
    }
  }
  synchronisations_.Pop();
}

// Returns when the operation was handed over.
CommonTime StreamLanes::TieToLaunch(Work& work, const Call& launch, const Stream& stream) {
  const CommonTime called = graph_.Common(launch.Start()) + 1, returned = graph_.Common(launch.end);
  const CommonTime posted =
      work.cost.is_blocking ? called : std::max(called, std::min(returned, work.start));
  work.start = std::max(work.start, posted);
  work.end = std::max(work.end, work.start);
  work.launch = graph_.NewEdge();
  threads_.Add(ThreadSpan::Kind::kLaunch, posted, launch, *work.launch, count_);

  if (work.cost.is_blocking) {
    // An upload may return once it is staged, but not before the stream's earlier work has ended.
    const bool is_awaited = work.cost.operation->direction == format::Direction::kDeviceToHost &&
                            work.start <= returned;
    const CommonTime awaited =
        work.end <= returned || is_awaited ? std::min(work.end, returned) : stream.free;
    if (awaited > returned || (awaited < called && awaited == stream.free)) return posted;
    if (const auto edge = PostAt(*work.cost.operation, awaited)) {
      threads_.Add(ThreadSpan::Kind::kWaitingCall, launch, Cost::Form::kGpuWait);
      threads_.Add(ThreadSpan::Kind::kAwait, returned, launch, *edge);
    }
  } else if (recent_starts_.size() == kDeepQueue && recent_starts_.front() > launch.end &&
             work.cost.call == launch.label) {
    threads_.Add(ThreadSpan::Kind::kWaitingCall, launch, Cost::Form::kCall);
    AwaitAnyWork(launch, true, true);
  }
  return posted;
}

// The operation was otherwise free to start at `ready`. Returns when it was altogether.
CommonTime StreamLanes::TieToOtherStream(Work& work, const Operation& operation, CommonTime ready) {
  for (; !running_.empty() && running_.top().end <= work.start; running_.pop()) {
    latest_to_end_ = running_.top();
  }
  running_.push({work.end, operation.label});

  Ended awaited = latest_to_end_;
  if (operation.waits_are_known || operation.awaited.label != nullptr) {
    if (operation.awaited.label == nullptr) return ready;
    awaited = {std::min(graph_.Common(operation.awaited.end), work.start), operation.awaited.label};
  } else if (awaited.end <= ready || awaited.end > work.start ||
             work.start - awaited.end > IdleCauses::kUsualLatency ||
             work.start - awaited.end > awaited.end - ready) {
    // Only work that is held up, and starts just as another stream's ends, seems to wait for that.
    return ready;
  }
  work.other_stream = PostAt(*awaited.label, awaited.end);
  if (work.other_stream) work.other_stream->is_inferred = operation.awaited.label == nullptr;
  return std::max(ready, awaited.end);
}

void StreamLanes::Add(const Operation& operation, const Call* launch, bool communicates,
                      Name shared_gpu) {
  Stream& stream = StreamOf(*operation.label);
  const bool copies = operation.kind == format::Kind::kMemcpy;
  const Caller caller = Caller::Of(operation, launch);
  const CommonTime start = graph_.Common(operation.start);
  Work work{.start = std::max({start, stream.free, graph_.Start()}),
            .reported_start = start,
            .reported_end = graph_.Common(operation.end),
            .cost = {.kind = communicates ? PathKind::kComm
                             : copies     ? PathKind::kCopy
                                          : PathKind::kKernel,
                     .form = Cost::Form::kOperation,
                     .operation_kind = operation.kind,
                     .stack = caller.stack,
                     .call = caller.label,
                     .operation = operation.label,
                     .is_blocking =
                         copies && launch != nullptr && BlocksItsCaller(operation, *launch->label),
                     .follows_copy = FollowsCopy(operation, stream)},
            .origin = operation.origin,
            .bytes = operation.bytes,
            .lane = stream.lane};
  work.end = std::max(work.start, work.reported_end);

  CommonTime ready = std::max(stream.free, graph_.Start());
  const bool is_launched = launch != nullptr && graph_.Common(launch->Start()) >= graph_.Start();
  const CommonTime posted = is_launched ? TieToLaunch(work, *launch, stream) : work.start;
  if (is_launched) ready = std::max(ready, posted);
  ready = TieToOtherStream(work, operation, ready);
  // Staging takes at most a nanosecond for each byte.
  const uint64_t staging = work.cost.is_blocking ? std::min<uint64_t>(work.bytes, kMaxDuration) : 0;
  const bool is_prompt = work.start - ready <= 2 * IdleCauses::kUsualLatency + int64_t(staging);
  work.queueing = !is_prompt ? PathKind::kUnknown : copies ? PathKind::kCopy : PathKind::kLaunch;
  // Processes take turns on a GPU, and are taken to keep their order.
  if (!shared_gpu.Empty()) {
    work.turn = {
        KeyOfMeeting(Meeting::kSharedGpu, std::hash<std::string_view>()(shared_gpu.View())),
        Edge::kLasting, true};
  }
  work.seen_from = graph_.Common(graph_.context.GpuFrom(operation.label->device));
  if (const Captures& captures = *graph_.context.captures; !captures.IsAllTheTime()) {
    const auto own = captures.From(launch != nullptr ? launch->Start() : operation.start);
    if (!own.empty()) work.seen_from = std::max(work.seen_from, graph_.Common(own[0].begin));
  }
  work_.Add(work);

  ++count_;
  stream.free = work.end;
  graph_.gpu_work.Add({posted, work.end});
  stream.copied = copies ? std::optional(operation.label->direction) : std::nullopt;
  recent_starts_.push_back(operation.start);
  if (recent_starts_.size() > kDeepQueue) recent_starts_.pop_front();
}

// Kernels come in the order of their starts, and those of one start in any.
std::vector<KernelMeeting> StreamLanes::TakeMeetings(const Work& work) {
  for (; meetings_.Front() != nullptr && meetings_.Front()->start <= work.reported_start;
       meetings_.Pop()) {
    due_meetings_.push_back(*meetings_.Front());
  }
  std::vector<KernelMeeting> own;
  std::erase_if(due_meetings_, [&](const KernelMeeting& meeting) {
    if (meeting.start != work.reported_start) return true;
    if (meeting.end == work.reported_end) own.push_back(meeting);
    return meeting.end == work.reported_end;
  });
  return own;
}

void StreamLanes::Write(const Work& work, LaneWriter& writer, CommonTime free) {
  CostFinder::Question queueing = work.cost;
  queueing.kind = work.queueing;
  queueing.form = Cost::Form::kQueueing;
  queueing.operation = nullptr;
  if (free < work.seen_from) writer.Begin(free, {CostTable::kNotRecorded, true});
  writer.Begin(std::max(free, std::min(work.seen_from, work.start)), {costs_.Find(queueing), true});
  if (work.launch) writer.Await(work.start, *work.launch);
  if (work.other_stream) writer.Await(work.start, *work.other_stream);
  if (work.turn) writer.Await(work.start, *work.turn);

  using enum KernelMeeting::Kind;
  const bool communicates = work.cost.kind == PathKind::kComm;
  const auto meetings = communicates ? TakeMeetings(work) : std::vector<KernelMeeting>();
  const auto find = [&](auto kind) {
    return std::ranges::find(meetings, kind, &KernelMeeting::kind);
  };
  std::vector<Edge> awaited;
  for (const KernelMeeting& meeting : meetings) {
    if (meeting.kind == kPost) writer.Post(work.start, meeting.edge);
    if (meeting.kind == kAwait) awaited.push_back(meeting.edge);
  }
  CommonTime now = work.start;
  if (const auto late = find(kLateRank); late != meetings.end()) {
    CostFinder::Question waiting = work.cost;
    waiting.form = Cost::Form::kLateRank;
    writer.Begin(now, {costs_.Find(waiting), true});
    now = std::clamp(late->late_until, now, work.end);
    writer.Await(now, late->edge, Node::Op::kAwaitRank, Node::kAwaitsRank);
  }
  CostFinder::Question own = work.cost;
  own.is_tiny =
      own.kind == PathKind::kKernel && work.reported_end - work.reported_start <= kEmptyKernel;
  own.is_unmatched = communicates && (find(kUnmatched) != meetings.end() || awaited.empty());
  const CostId cost = costs_.Find(own);
  graph_.costs.Count(cost, {1, work.bytes});
  writer.Begin(now, {cost, !awaited.empty()});
  for (const Edge& edge : awaited)
    writer.Await(work.end, edge, Node::Op::kAwait, Node::kKernelsAwait);
  if (graph_.awaits_gpu_work) writer.Post(work.end, graph_.OfProcess(Meeting::kGpuWork));
  if (work.turn) writer.Post(work.end, *work.turn);
  if (communicates) writer.Post(work.end, graph_.OfProcess(Meeting::kGpuCommunication));
}

void StreamLanes::Write() {
  work_.Sort();
  meetings_.Sort();
  launches_.Sort();
  struct Lane {
    LaneWriter writer;
    CommonTime free;
  };
  std::map<uint32_t, Lane> lanes;
  uint64_t number = 0;
  work_.ForEach([&](Work work) {
    if (const Launch* launch = launches_.Front();
        launch != nullptr && launch->operation == number) {
      work.cost.nesting = launch->nesting;
      launches_.Pop();
    }
    ++number;
    if (const Origin* origin = work.origin) {
      Nesting& nesting = work.cost.nesting;
      for (const auto& range : origin->ranges)
        nesting = costs_.Inside(nesting, *range.label, false);
      for (const auto& op : origin->operators) nesting = costs_.Inside(nesting, *op.label, true);
    }
    Lane& lane =
        lanes.try_emplace(work.lane, LaneWriter(graph_, work.lane), graph_.Start()).first->second;
    Write(work, lane.writer, std::exchange(lane.free, work.end));
  });
  for (auto& [index, lane] : lanes) lane.writer.Finish(lane.free);
}

}  // namespace gpuprof
