#include "viewer-export/derive/graph/dependencies.h"

#include "viewer-export/base/counters.h"
#include "viewer-export/derive/communication_kernels.h"
#include "viewer-export/derive/gpu_ids.h"
#include "viewer-export/derive/graph/rank_edges.h"
#include "viewer-export/derive/graph/stream_lanes.h"
#include "viewer-export/derive/range_names.h"
#include "viewer-export/derive/rank_waits.h"
#include "viewer-export/job/job_steps.h"
#include "viewer-export/job/step_rules.h"
#include "viewer-export/model/cuda_calls.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

// A loop that spends less than this part of its time in polls has work to do between them.
constexpr int64_t kLeastShareOfSpin = 10;

bool IsKernel(const Call& communication) { return communication.label->api == format::Api::kNccl; }

}  // namespace

struct Dependencies::Builder {
  struct CommunicationSpan {
    CommonTime start, end;
    bool receives, synchronises;

    bool operator<(const CommunicationSpan& other) const { return start < other.start; }
  };

  Builder(const TraceContext& context, Sites& sites, const RangeNames& range_names,
          Targets& targets)
      : graph(context),
        costs(context, sites, range_names, targets, graph.costs),
        threads(graph, costs),
        streams(graph, costs, threads) {}

  void AddRange(const Range& range, ThreadSpan::Kind kind, StackId stack) {
    threads.Add(graph.Common(range.start), graph.Common(range.end), range.tid, kind,
                Cost::Form::kPlain, range.annotation.label, stack, Edge(), range.first.order);
  }

  ProcessGraph graph;
  CostFinder costs;
  ThreadLanes threads;
  StreamLanes streams;
  RetryLoops retry_loops;
  Sorter<CommunicationSpan> communication;
  double sampled = 0, sampled_squares = 0;
};

Dependencies::Dependencies(Facts& facts, const std::vector<Name>& targets)
    : job_(facts.Need({.clocks = true, .matching = true})),
      sites_(facts.Get<Sites>(size_t{0})),
      range_names_(facts.Get<RangeNames>()),
      states_(facts.Get<ThreadStates>()),
      waits_(facts.Get<RankWaits>()),
      communication_kernels_(facts.Get<CommunicationKernels>()),
      gpus_(facts.Get<GpuIds>()),
      targets_{targets},
      graph_(job_.store) {}

Dependencies::~Dependencies() = default;

const Graph& Dependencies::TheGraph() {
  if (!std::exchange(is_settled_, true)) graph_.Settle();
  return graph_;
}

const CriticalPath& Dependencies::Path() {
  return path_ ? *path_ : path_.emplace(TheGraph(), keeps_segments_);
}

// Between captures, a lane may also be spared time that is no part of the path.
std::vector<int64_t> Dependencies::Savings(std::span<const Scenario> scenarios) {
  std::vector<int64_t> savings = PredictSavings(TheGraph(), scenarios);
  if (!TheGraph().IsExcerpt()) return savings;
  for (int64_t& saving : savings) saving = std::min<int64_t>(saving, Path().Duration());
  return savings;
}

void Dependencies::Begin(const TraceContext& context) {
  states_.Demand();
  trace_ = std::make_unique<Builder>(context, sites_, range_names_, targets_);
}

void Dependencies::OnRange(const Range& range) {
  // Those that overlap freely would make a new nesting with each, so they count only if asked for.
  const Name own_name = range.annotation.label->name;
  if (!range.nests && (!targets_.Any() || (targets_.Matching(own_name) |
                                           targets_.Matching(WithoutNumbers(own_name))) == 0))
    return;
  // PyTorch's emit_nvtx makes a range of each operator.
  const std::string_view name = own_name.View();
  const bool is_operator = name.starts_with("aten::") || name.starts_with("autograd::engine::");
  trace_->AddRange(range, is_operator ? ThreadSpan::Kind::kOperator : ThreadSpan::Kind::kRange,
                   StackId::kNone);
}

void Dependencies::OnOperator(const TorchOperator& op) {
  if (!op.range.nests) return;
  const bool is_range = IsUsersBlock(*op.range.annotation.label);
  trace_->AddRange(op.range, is_range ? ThreadSpan::Kind::kRange : ThreadSpan::Kind::kOperator,
                   is_range ? StackId::kNone : op.stack);
}

void Dependencies::OnCall(const Call& call) {
  using enum format::Role;
  const Label& label = *call.label;
  const bool allocates =
      (label.role == kAllocate || label.role == kFree) && !cuda::IsAsynchronous(label);
  const bool waits =
      !label.captured && (cuda::BlocksHost(label) || (allocates && label.role == kFree));
  trace_->threads.Add(waits ? ThreadSpan::Kind::kWaitingCall : ThreadSpan::Kind::kCall, call,
                      allocates ? Cost::Form::kAllocation
                      : waits   ? Cost::Form::kGpuWait
                                : Cost::Form::kCall);
  if (label.role == kWait) trace_->threads.HasWaitsForGpu();
  if (waits) trace_->streams.AddSynchronisation(call);
}

void Dependencies::OnCommunication(const Communication& communication) {
  const Call& call = communication.call;
  const CommonTime start = trace_->graph.Common(call.Start()), end = trace_->graph.Common(call.end);
  const Rank rank = trace_->graph.context.trace.process.rank;
  bool waits = false, receives = false, synchronises = false;
  uint64_t bytes = 0;
  for (const Transfer& transfer : communication.transfers) {
    if (call.result != 0) break;
    bytes += transfer.bytes;
    waits |= transfer.IsAwaited();
    receives |= transfer.IsAwaited() && !transfer.IsSend();
    synchronises |= transfer.IsSynchronising() && transfer.Arrives();
    if (!job_.matched) continue;
    const Label& label = *transfer.label;
    const uint32_t members =
        job_.matched->sizes.Of(label.communicator, label.communicator_size).members;
    auto [post, await] = EdgesOf(transfer, call.label->name, rank, members);
    if (call.open) await.reset();
    if (IsKernel(call)) {
      if (post) trace_->streams.Add({start, end, KernelMeeting::Kind::kPost, *post});
      if (await) trace_->streams.Add({start, end, KernelMeeting::Kind::kAwait, *await});
    } else {
      if (post) trace_->threads.Add(ThreadSpan::Kind::kPost, start, call, *post);
      if (await) trace_->threads.Add(ThreadSpan::Kind::kAwait, end, call, *await);
    }
  }
  if (!IsKernel(call)) {
    trace_->threads.Add(
        start, end, call.tid, waits ? ThreadSpan::Kind::kWaitingCall : ThreadSpan::Kind::kCall,
        call.open ? Cost::Form::kOpen : Cost::Form::kPlain, call.label, call.stack, Edge(), bytes);
  }
  if (!communication.transfers.empty() || mpi::StartsOrStops(call.label->name)) {
    trace_->communication.Add({start, end, receives, synchronises});
  }
}

void Dependencies::OnQueries(const Polls& queries) {
  const int64_t extent = queries.call.end - queries.call.Start();
  if (queries.count < 2 || static_cast<int64_t>(queries.total) < extent / kLeastShareOfSpin) return;
  trace_->threads.Add(ThreadSpan::Kind::kSpin, queries.call, Cost::Form::kGpuWait);
}

void Dependencies::OnSample(const Sample& sample) {
  const auto weight = static_cast<double>(sample.sampled);
  trace_->sampled += weight;
  trace_->sampled_squares += weight * weight;
}

void Dependencies::OnPipeUse(const PipeUse& use) {
  trace_->retry_loops.Add(use);
  trace_->threads.Add(IsSocket(use.pipe) ? ThreadSpan::Kind::kPostAnew : ThreadSpan::Kind::kPost,
                      trace_->graph.Common(use.time), {.tid = use.tid},
                      trace_->graph.OfPipe(use.pipe));
}

void Dependencies::OnDependency(const Dependency& dependency) { trace_->streams.Add(dependency); }

void Dependencies::OnOperation(const Operation& operation, const Call* launch) {
  const Gpu& gpu = gpus_.Of(operation.label->device);
  trace_->streams.Add(operation, launch, communication_kernels_.Has(operation),
                      gpu.shared != nullptr ? gpu.id : Name());
}

void Dependencies::AddWaitsForRanks() {
  waits_.ForEach([&](const CallWait& wait) {
    const Call& call = wait.call;
    // A thread may have polled for long before the call.
    const CommonTime start = trace_->graph.Common(IsKernel(call) ? call.Start() : wait.called_at);
    const CommonTime end = trace_->graph.Common(call.end);
    const std::optional<Rank> rank = wait.unseen_peer ? wait.unseen_peer : wait.awaited_rank;
    const CommonTime until = wait.unseen_peer
                                 ? end
                                 : std::min(end, trace_->graph.Common(call.Start()) +
                                                     static_cast<int64_t>(wait.WaitInCall()));
    const Edge edge{.key = MeetingKey{Raw(rank.value_or(Rank{}))},
                    .is_inferred = wait.InferredWait() != 0};
    const bool is_late = rank && (wait.wait != 0 || wait.unseen_peer) && !call.open;
    if (IsKernel(call)) {
      using enum KernelMeeting::Kind;
      if (is_late) trace_->streams.Add({start, end, kLateRank, edge, until});
      if (wait.is_unmatched) trace_->streams.Add({start, end, kUnmatched});
      return;
    }
    using enum ThreadSpan::Kind;
    if (wait.is_unmatched) trace_->threads.Add(kUnmatchedCall, call, Cost::Form::kPlain);
    if (!is_late) return;
    trace_->threads.Add(start, until, call.tid, kLateRank, Cost::Form::kLateRank, call.label,
                        call.stack);
    trace_->threads.Add(kAwaitRank, until, call, edge);
  });
}

void Dependencies::AddWorkBetween(GraphPart& part) {
  trace_->communication.Drain([&](const Builder::CommunicationSpan& span) {
    TimeSpan& all = part.communication;
    if (!all.Empty())
      part.work.Add(
          {all.end, std::max<int64_t>(span.start - all.end, 0), span.receives, span.synchronises});
    // The first call, such as MPI_Init, ends the start-up.
    all.Add({span.end, span.end});
  });
  part.work.Finish();
}

void Dependencies::End() {
  ProcessGraph& built = trace_->graph;
  const Process& process = built.context.trace.process;
  AddWaitsForRanks();
  const Families::Members children = job_.families.ChildrenOf(process);
  trace_->retry_loops.Find(states_, sites_, built.context.trace, children,
                           [&](const RetryLoop& loop) { trace_->threads.Add(loop); });
  trace_->streams.FinishSynchronisations();
  const Pid ancestor = job_.families.TracedAncestorOf(process);
  built.is_successor = ancestor != Pid{} && job_.families.IsSuccessor(process);
  trace_->threads.Write(
      states_, ancestor, !children.empty(),
      [&](uint64_t operation, Nesting nesting) { trace_->streams.AddLaunch(operation, nesting); });
  trace_->streams.Write();

  GraphPart part{.rank = process.rank,
                 .host = Name(process.host),
                 .pid = process.pid,
                 .is_successor = built.is_successor,
                 .recorded = {built.Start(), built.End()},
                 .is_excerpt = process.has_captures || !built.context.earlier_work.empty(),
                 .gpu_work = built.gpu_work,
                 .sample_period = trace_->sampled_squares / std::max(trace_->sampled, 1.0),
                 .lanes = std::move(built.lanes),
                 .nodes = NodeTape(graph_.Store()),
                 .work = Tape<WorkBetween>(graph_.Store())};
  for (const LaneInfo& lane : part.lanes) part.recorded.end = std::max(part.recorded.end, lane.end);
  AddWorkBetween(part);
  // Such a trace begins and ends in the middle of the program.
  if (process.has_captures || process.importer == format::Importer::kKineto) {
    for (TimeSpan* span : {&part.gpu_work, &part.communication}) {
      if (!span->Empty()) *span = part.recorded;
    }
  }
  built.nodes.Drain([&](const Node& node) { part.nodes.Add(node); });
  part.nodes.Finish();
  built.times.resize(built.costs.Size());
  for (CostId id = 0; id < built.costs.Size(); ++id) part.costs.push_back({id, built.times[id]});
  // The process may have lived wholly outside the window.
  if (part.recorded.end > part.recorded.start) graph_.Add(std::move(part), built.costs);
  trace_.reset();
}

void Dependencies::Merge(Fact& other) {
  auto& theirs = static_cast<Dependencies&>(other);
  graph_.Merge(theirs.graph_);
  targets_.seen.merge(theirs.targets_.seen);
}

}  // namespace gpuprof
