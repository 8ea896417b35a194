// Events pass through three stages. The Router gives each to the joins that need its kind. Pairing
// joins begins to ends as they come, and the others sort what they get, and join it at the end of
// the trace. Delivery cuts all that comes out to the window, and a Relay takes it to the handler.
#include "viewer-export/join/trace_reader.h"

#include <fmt/core.h>

#include "viewer-export/join/allocation_join.h"
#include "viewer-export/join/broken_stacks.h"
#include "viewer-export/join/delivery.h"
#include "viewer-export/join/join_notes.h"
#include "viewer-export/join/kept_transfers.h"
#include "viewer-export/join/pairing.h"
#include "viewer-export/model/gpu_survey.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;
using format::ThreadField;

int64_t TimeIn(const Event& event, ThreadField field) {
  return std::min<uint64_t>(event.Get(field), kMaxDuration);
}

std::optional<OffCpu> OffCpuOf(const Event& event) {
  if (!event.Has(ThreadField::kOffCpu)) return std::nullopt;
  return OffCpu{TimeIn(event, ThreadField::kOffCpu), event.Get<uint32_t>(ThreadField::kSwitches),
                event.Get<uint32_t>(ThreadField::kPreemptions), event.Has(ThreadField::kSwitches)};
}

class Router final : private EventSink {
 public:
  Router(const Trace& trace, const ReadOptions& options, EventHandler& output)
      : trace_(trace), options_(options), relay_(output) {}

  TraceTotals Read(Notes& notes) {
    const Rank rank = trace_.process.rank;
    Notes of_symbols;  // The handler's thread adds to these.
    StackNames stack_names(*trace_.source, stacks, *options_.symbolizer, options_.stacks,
                           of_symbols);
    const TraceContext context{trace_,    stack_names, names_,
                               captures_, recorded_,   launches_.EarlierWork()};
    const std::unique_ptr<Relay, void (*)(Relay*)> before_those_go(
        &relay_, [](Relay* relay) { relay->Abandon(); });
    delivery_.Begin(context);
    const TraceLosses losses = trace_.source->Read(trace_, *this, notes);

    Explain(pairing_.Finish(last_time_), rank, notes);
    for (const auto& [tid, wait] : blocked_) EndBlocked(wait, last_time_, true);
    Explain(allocations_.Finish(last_time_), rank, notes);
    Explain(nccl_.Finish(delivery_), rank, notes);
    Explain(launches_.Finish(window_, delivery_), rank, notes);
    Explain(graphs_.Lost(), rank, notes);
    kept_transfers_.Finish();
    relay_.CatchUp();
    recorded_.to = std::max(recorded_.from, window_.Clamp(last_time_));
    delivery_.End();
    notes.Merge(of_symbols);
    broken_stacks_.Explain(rank, notes);

    // A process that ended in order has said so itself, and why.
    if (trace_.IsUnfinished() && captures_->From(RunTime::kEarliest).empty()) {
      notes.Add(NoteKind::kNothingCaptured,
                "no capture has opened in a process, so nothing of it was recorded", rank);
    }
    notes.Count(
        NoteKind::kStacksTruncated,
        fmt::format("stack frames left out for lying deeper than {}", StackTable::kMaxDepth),
        stacks.TooDeep(), rank);
    return {delivery_.Count(), losses, gpus_.Of(trace_.process)};
  }

 private:
  bool Needs(Kind kind, const Label& label) override {
    if (kind == Kind::kDevice) gpus_.AddDevice(label);
    if (format::IsGpuOperation(kind)) gpus_.AddWork(label.device);
    if (!communication_only_) return true;
    if (kind == Kind::kRangePush || kind == Kind::kRangePop) return NcclJoin::Follows(label);
    if (format::IsGpuOperation(kind)) return IsNcclKernel(label.name.View());
    constexpr Kind kOfHostAlone[] = {
        Kind::kSample,      Kind::kOsCall,         Kind::kMark,      Kind::kOperatorBegin,
        Kind::kOperatorEnd, Kind::kTensorAllocate, Kind::kTensorFree};
    return std::ranges::count(kOfHostAlone, kind) == 0;
  }

  // It has no default, so that a new kind does not compile until it has a route. One from a later
  // version matches no case, and is passed over.
  void OnEvent(const Event& event) override {
    last_time_ = std::max(last_time_, event.time);
    if (event.kind == Kind::kSample) {
      broken_stacks_.AddSample(stacks, event.Stack(), event.Get(Field::kDuration));
    }
    const Label& label = *event.label;
    switch (event.kind) {
      case Kind::kRangePush:
      case Kind::kRangePop:
        if (communication_only_) return nccl_.Add(event);
        [[fallthrough]];
      case Kind::kRangeHeld:
      case Kind::kRangeStart:
      case Kind::kRangeEnd:
      case Kind::kMark:
      case Kind::kCallEnd:
      case Kind::kOperatorEnd:
        pairing_.Add(event);
        return nccl_.Add(event);
      case Kind::kTransferStart:
        if (event.Has(Field::kResult)) return kept_transfers_.Add(event);
        [[fallthrough]];
      case Kind::kTransferEnd:
        if (label.unnumbered) return pairing_.Add(WithInferredNumber(event));
        pairing_.Add(event);
        return nccl_.Add(event);
      case Kind::kKernelTransfer:
        return AddKernelTransfer(WithInferredNumber(event));
      case Kind::kRequest:
      case Kind::kLatestCollective:
        return kept_transfers_.Add(event);
      case Kind::kUndefine:
        kept_transfers_.Add(event);
        return graphs_.Add(event);
      case Kind::kCallBegin:
        if (!skips_launches_) allocations_.BeginCall(event);
        if (label.role == format::Role::kGraphLaunch) graphs_.Add(event, pairing_.OpenAt(event));
        return pairing_.Add(event);
      case Kind::kNodeCreated:
        return graphs_.Add(event, pairing_.OpenAt(event));
      case Kind::kNodeCloned:
      case Kind::kNodeTransfer:
      case Kind::kReplayNumbers:
        return graphs_.Add(event);
      case Kind::kStream:
      case Kind::kEventRecord:
      case Kind::kEventDestroy:
      case Kind::kStreamWaitsForEvent:
      case Kind::kThreadWaitedForEvent:
      case Kind::kThreadWaitedForStream:
      case Kind::kThreadWaitedForContext:
        if (!skips_launches_) streams_.Add(event);
        return;
      case Kind::kOperatorBegin:
        return pairing_.Add(WithSharedStack(event));
      case Kind::kThreadEnd:
      case Kind::kGap:
        shared_stacks_.erase(event.tid);
        allocations_.ForgetCall(event.tid);
        nccl_.Add(event);
        if (event.kind == Kind::kThreadEnd) delivery_.OnThreadEnd(event.tid, event.time);
        return pairing_.Add(event);
      case Kind::kThreadGone:
        return delivery_.OnThreadEnd(event.tid, event.time);
      case Kind::kKernel:
      case Kind::kMemcpy:
      case Kind::kMemset:
      case Kind::kGraphRun:
        if (!options_.host_only) AddOperation(event);
        return;
      case Kind::kSample:
        return delivery_.OnSample({event.tid, event.Stack(), event.time,
                                   event.Duration(Field::kDuration),
                                   event.Duration(Field::kUnsampled), label.state, OffCpuOf(event),
                                   event.Get<Task>(Field::kTask)});
      case Kind::kThreadStart:
        return delivery_.OnThreadStart({event.tid, event.time - event.Duration(Field::kDuration),
                                        event.Get<Tid>(ThreadField::kWaker)});
      case Kind::kPipeUse:
        return AddPipeUse(event);
      case Kind::kAwait:
        return delivery_.OnAwait({event.time - event.Duration(Field::kDuration), event.time,
                                  event.Stack(), event.Get<Task>(Field::kTask)});
      case Kind::kPolls:
        return AddPolls(event);
      case Kind::kOsCall:
        return delivery_.OnWait(WaitOf(event));
      case Kind::kBlocked:
        blocked_[event.tid] = WaitOf(event);
        return;
      case Kind::kUnblocked:
        if (auto wait = blocked_.extract(event.tid)) EndBlocked(wait.mapped(), event.time, false);
        return;
      case Kind::kTensorAllocate:
        pairing_.Add(event);
        return AddMemoryChange(WithSharedStack(event));
      case Kind::kTensorFree:
        return AddMemoryChange(event);
      case Kind::kCudaAllocate:
      case Kind::kCudaFree:
      case Kind::kCudaRetain:
      case Kind::kCudaUnmap:
      case Kind::kContextEnd:
        return allocations_.Add(event);
      case Kind::kCaptureBegin:
        // So that what is open shows in it, even if the process was killed at once.
        last_time_ = std::max(last_time_, std::min(event.time + 1, RunTime::kLatest));
        return;
      case Kind::kProcessName:
        Names().process = label.name;
        return;
      case Kind::kThreadName:
        Names().threads[event.tid] = label.name;
        return;
      case Kind::kThreadAlias:
        Names().thread_aliases[event.Get<Tid>(Field::kId)] = label.name;
        return;
      case Kind::kDevice:
        Names().devices[label.device] = label.name;
        Names().device_labels[label.device] = &label;
        return;
      case Kind::kDeviceAlias:
        Names().device_aliases[label.device] = label.name;
        return;
      case Kind::kStreamName:
        Names().streams[label.StreamOrDefault()] = label.name;
        return;
      case Kind::kCaptureEnd:  // The survey has found the captures.
      case Kind::kNone:
        return;
    }
  }

  // To change them, since the handler may read them.
  TrackNames& Names() {
    relay_.CatchUp();
    return names_;
  }

  void AddOperation(const Event& event) {
    const RunTime end = event.time + event.Duration(Field::kDuration);
    last_time_ = std::max(last_time_, end);
    const auto copies = std::clamp<uint64_t>(event.Get(Field::kCount), 1, UINT32_MAX);
    const Operation operation{event.label,
                              event.Get<CorrelationId>(Field::kId),
                              event.time,
                              end,
                              event.Get(Field::kBytes),
                              event.Get<GraphNodeId>(Field::kGraphNode),
                              static_cast<uint32_t>(copies),
                              event.kind == Kind::kGraphRun ? Kind::kKernel : event.kind};
    if (!communication_only_ ||
        (operation.graph_node != GraphNodeId::kNone && IsCommunication(operation))) {
      launches_.Add(operation);
    }
    nccl_.Add(operation);
  }

  Event WithInferredNumber(Event event) const {
    if (!event.label->unnumbered || !trace_.inferred_numbers) return event;
    const std::vector<uint64_t>& numbers = *trace_.inferred_numbers;
    const uint64_t index = event.Get(Field::kSeq) - 1;
    const uint64_t number = index < numbers.size() ? numbers[index] : 0;
    event.values[Raw(Field::kSeq)] = number;
    if (number == 0) event.fields &= ~format::Bit(Field::kSeq);
    return event;
  }

  void AddKernelTransfer(const Event& event) {
    Transfer transfer = Transfer::Of(event);
    transfer.starts = !transfer.IsReceive();  // A receive counts where it ends.
    const Call launch{.begin = {.time = event.time}, .tid = event.tid};
    const auto delay = event.Get<int64_t>(format::KernelTransferField::kDelay);
    const RunTime start = event.time + std::clamp(delay, -kMaxDuration, kMaxDuration);
    delivery_.OnCommunication(nccl_kernels_.Of(
        launch, event.Stack(), start, start + event.Duration(Field::kDuration), {&transfer, 1}));
  }

  static Call WaitUntil(const Event& event) {
    return {.label = event.label,
            .begin = {.time = event.time - event.Duration(Field::kDuration)},
            .end = event.time,
            .tid = event.tid,
            .stack = event.Stack(),
            .task = event.Get<Task>(Field::kTask)};
  }

  static Wait WaitOf(const Event& event) {
    const bool is_inferred = event.Has(ThreadField::kInferredWaker);
    const auto waker =
        event.Get<Tid>(is_inferred ? ThreadField::kInferredWaker : ThreadField::kWaker);
    return {WaitUntil(event),
            TimeIn(event, ThreadField::kCpu),
            TimeIn(event, ThreadField::kFolded),
            {event.Get(ThreadField::kPipe), waker, is_inferred,
             event.Get<Task>(ThreadField::kWakerTask)},
            OffCpuOf(event)};
  }

  // Linux numbers the ends of a socket pair one after the other, but does not tell which is which.
  void AddPipeUse(const Event& event) {
    const uint64_t pipe = event.Get(ThreadField::kPipe);
    const uint64_t input = (pipe & format::kRoomInPipe) != 0 ? pipe ^ format::kRoomInPipe : 0;
    if ((pipe & format::kSocketOfPair) == 0)
      return delivery_.OnPipeUse({event.tid, event.time, pipe, input});
    for (const uint64_t peer : {pipe - 1, pipe + 1})
      delivery_.OnPipeUse({event.tid, event.time, peer, input});
  }

  void AddPolls(const Event& event) {
    const Polls polls{WaitUntil(event), event.Get(Field::kCount),
                      static_cast<uint64_t>(event.Duration(Field::kPayload)),
                      event.Get(Field::kShortest), event.Get(Field::kLongest)};
    event.label->api == format::Api::kMpi ? delivery_.OnPolls(polls) : delivery_.OnQueries(polls);
  }

  void EndBlocked(Wait wait, RunTime end, bool open) {
    wait.end = std::max(wait.end, end);
    wait.open = open;
    delivery_.OnWait(wait);
  }

  // The ends of what is open may have been among them.
  void OnLostEvents() override {
    pairing_.OnLostEvents();
    nccl_.OnLostEvents();
    shared_stacks_.clear();
    allocations_.ForgetCalls();
    for (const auto& [tid, wait] : std::exchange(blocked_, {})) delivery_.OnWait(wait);
  }

  Event WithSharedStack(Event event) {
    StackId& shared = shared_stacks_[event.tid];
    if (event.Has(Field::kStack)) shared = event.Stack();
    event.fields |= format::Bit(Field::kStack);
    event.values[Raw(Field::kStack)] = Raw(shared);
    return event;
  }

  void AddMemoryChange(const Event& event) {
    allocations_.Add(event);
    delivery_.OnMemoryChange({event.label, event.Get(Field::kAddress), event.Get(Field::kBytes),
                              event.time, event.tid, event.Stack(),
                              event.kind == Kind::kTensorFree});
  }

  const Trace& trace_;
  const ReadOptions& options_;
  Relay relay_;
  const Window window_ = options_.WindowOf(trace_.process.rank);
  const bool communication_only_ = options_.communication_only;
  const bool skips_launches_ = communication_only_ || options_.host_only;
  const std::shared_ptr<const Captures> captures_ = std::make_shared<Captures>(trace_);
  const RunTime kept_from_ = trace_.KeptFrom();

  NcclKernels nccl_kernels_;
  NcclJoin nccl_{window_, *captures_, nccl_kernels_};
  GraphJoin graphs_{nccl_kernels_};
  StreamOrder streams_{*captures_};
  LaunchJoin launches_{graphs_, streams_};
  Delivery delivery_{window_, kept_from_, *captures_, launches_, nccl_, skips_launches_, relay_};
  Pairing pairing_{{window_.Clamp(kept_from_), window_.to}, *captures_, delivery_};
  AllocationJoin allocations_{window_, *captures_, delivery_};
  KeptTransfers kept_transfers_{trace_.kept_from.has_value(), delivery_};

  BrokenStacks broken_stacks_;
  GpuSurvey gpus_;
  TrackNames names_;
  Window recorded_{window_.Clamp(kept_from_), window_.to};
  std::map<Tid, Wait> blocked_;
  std::map<Tid, StackId> shared_stacks_;  // That of each thread's latest operator or allocation.
  RunTime last_time_ = trace_.clock.ToRun(trace_.alive_at);
};

}  // namespace

TraceTotals ReadTrace(const Trace& trace, const ReadOptions& options, EventHandler& output,
                      Notes& notes) {
  return Router(trace, options, output).Read(notes);
}

}  // namespace gpuprof
