#include "viewer-export/join/trace_reader.h"

#include <fmt/core.h>

#include "viewer-export/join/allocation_join.h"
#include "viewer-export/input/gprof/frame_order.h"
#include "viewer-export/join/gpu_notes.h"
#include "viewer-export/join/kept_transfers.h"
#include "viewer-export/join/launch_join.h"
#include "viewer-export/join/nccl_join.h"
#include "viewer-export/symbols/operation_names.h"
#include "viewer-export/join/pairing.h"
#include "viewer-export/base/progress.h"
#include "viewer-export/symbols/stack_names.h"
#include "viewer-export/input/gprof/trace_health.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;

// Routes raw events through pairing and the join, and passes what comes out to every observer.
class Reader final : private Observer {
 public:
  Reader(const TraceFile& file, const ReadOptions& options, const std::vector<Observer*>& observers,
         Notes& notes)
      : file_(file),
        window_(options.window),
        communication_only_(options.communication_only),
        observers_(observers),
        notes_(notes),
        stack_names_(file, stacks_, options.symbolizer, options.stacks, notes),
        decoder_(file.to_run_time, stacks_, [this](const Event& event) { Route(event); }),
        captures_(std::make_shared<Captures>(file)),
        kept_from_(file.kept_from != 0 ? RunTime(file.kept_from, file.to_run_time) : -kMaxTime),
        pairing_({std::min(std::max(window_.from, kept_from_), window_.to), window_.to}, *captures_,
                 *this),
        allocations_(window_, *captures_, *this),
        nccl_(window_, *captures_),
        last_time_(RunTime(file.alive_at, file.to_run_time)) {}

  TraceTotals Read() {
    const TraceContext context{file_, stack_names_, names_, captures_};
    for (Observer* observer : observers_) observer->Begin(context);
    ReadFrames();
    const Pairing::Unpaired unpaired = pairing_.Finish(last_time_);
    for (const auto& [tid, wait] : blocked_) EndBlocked(wait, last_time_, true);
    allocations_.Finish(last_time_, file_.process.rank, notes_);
    const uint64_t without_kernel = nccl_.Finish(*this);
    const LaunchJoin::Oddities odd = join_.Finish(window_, *this);
    if (file_.kept_from != 0) kept_transfers_.Finish();
    for (Observer* observer : observers_) observer->End();

    health_.Explain(file_, notes_);
    const uint32_t rank = file_.process.rank;
    // A process that ended in order has said so itself, and why.
    const bool is_unfinished =
        file_.ending.value_or(format::Ending::kUnclean) == format::Ending::kUnclean;
    if (is_unfinished && captures_->From(-kMaxTime).empty()) {
      notes_.Add("no capture has opened in a process, so nothing of it was recorded", rank);
    }
    notes_.Count(
        "range or call ends left out for having no begin (unbalanced, or begun before "
        "recording, a fork or lost events)",
        unpaired.ends, rank);
    notes_.Count("ranges or calls left out because lost events may hold their ends",
                 unpaired.abandoned, rank);
    notes_.Count(fmt::format("ranges or calls left out because over {} were open at once",
                             Pairing::kMaxOpen),
                 unpaired.over_limit, rank);
    if (!communication_only_) ExplainGpuWork(odd, graphs_.Lost(), rank, notes_);
    notes_.Count(
        "NCCL calls left out of `mpi` and `ranks` for having no known kernel (unreported, "
        "on another thread, or one of several)",
        without_kernel, rank);
    notes_.Count(
        fmt::format("stack frames left out for lying deeper than {}", format::kMaxStackDepth),
        stacks_.TooDeep(), rank);
    return {events_, health_.Dropped(), health_.damaged_bytes + health_.cut_bytes};
  }

 private:
  void ReadFrames() {
    FrameReader reader(file_.bytes);
    FrameOrder order;
    uint64_t offset = reader.StartOfFrames();
    for (auto frame = reader.After(offset); frame; frame = reader.After(offset)) {
      health_.damaged_bytes += frame->begin - offset;
      trace_bytes_done += frame->end - offset;
      offset = frame->end;
      const auto facts = ParseFrameFacts(frame->message);
      // A frame that was read before would double its events.
      if (const auto missing = facts ? order.Admit(frame->sequence, *facts) : std::nullopt) {
        health_.Add(*facts);
        health_.missing_frames += *missing;
        if (*missing != 0) LoseOpenEvents();
        if (decoder_.Decode(frame->message)) continue;
        ++health_.missing_frames;
        LoseOpenEvents();
      }
      health_.damaged_bytes += frame->end - frame->begin;
    }
    health_.damaged_bytes += file_.lost_bytes;
    // A running process may be in the middle of a write.
    if (!file_.running) health_.cut_bytes = file_.bytes.Size() - offset;
  }

  void Route(const Event& event) {
    last_time_ = std::max(last_time_, event.time);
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
      case Kind::kTransferEnd:
        pairing_.Add(event);
        return nccl_.Add(event);
      case Kind::kTransferStart:
        if (event.Has(Field::kResult)) return kept_transfers_.Add(event);
        pairing_.Add(event);
        return nccl_.Add(event);
      case Kind::kRequest:
      case Kind::kLatestCollective:
        return kept_transfers_.Add(event);
      case Kind::kUndefine:
        kept_transfers_.Add(event);
        return graphs_.Add(event);
      case Kind::kCallBegin:
        if (!communication_only_) allocations_.BeginCall(event);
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
        if (!communication_only_) streams_.Add(event);
        return;
      case Kind::kOperatorBegin:
        return pairing_.Add(WithSharedStack(event));
      case Kind::kThreadEnd:
      case Kind::kGap:
        shared_stacks_.erase(event.tid);
        allocations_.ForgetCall(event.tid);
        nccl_.Add(event);
        if (event.kind == Kind::kThreadEnd) OnThreadEnd(event.tid, event.time);
        return pairing_.Add(event);
      case Kind::kThreadGone:
        return OnThreadEnd(event.tid, event.time);
      case Kind::kKernel:
      case Kind::kMemcpy:
      case Kind::kMemset:
      case Kind::kGraphRun:
        return AddOperation(event);
      case Kind::kSample:
        return AddSample(event);
      case Kind::kPolls:
        return AddPolls(event);
      case Kind::kOsCall:
        return AddWait(WaitUntil(event));
      case Kind::kBlocked:
        blocked_[event.tid] = WaitUntil(event);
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
        last_time_ = std::max(last_time_, std::min(event.time + 1, kMaxTime));
        return;
      case Kind::kProcessName:
        names_.process = label.name;
        return;
      case Kind::kThreadName:
        names_.threads[event.tid] = label.name;
        return;
      case Kind::kThreadAlias:
        names_.thread_aliases[event.Get(Field::kId)] = label.name;
        return;
      case Kind::kDevice:
        names_.devices[label.device] = label.name;
        names_.device_labels[label.device] = &label;
        return;
      case Kind::kDeviceAlias:
        names_.device_aliases[label.device] = label.name;
        return;
      case Kind::kStreamName:
        names_.streams[label.stream.value_or(0)] = label.name;
        return;
      default:
        return;
    }
  }

  void AddOperation(const Event& event) {
    const int64_t end = event.time + event.Duration(Field::kDuration);
    last_time_ = std::max(last_time_, end);
    const auto copies = std::clamp<uint64_t>(event.Get(Field::kCount), 1, UINT32_MAX);
    const Operation operation{event.label,
                              event.Get(Field::kId),
                              event.time,
                              end,
                              event.Get(Field::kBytes),
                              event.Get(Field::kGraphNode),
                              static_cast<uint32_t>(copies),
                              event.kind == Kind::kGraphRun ? Kind::kKernel : event.kind};
    if (!communication_only_ || (operation.graph_node != 0 && IsCommunication(operation))) {
      join_.Add(operation);
    }
    nccl_.Add(operation);
  }

  void AddSample(const Event& event) {
    if (!window_.Contains(event.time)) return;
    const Sample sample{event.tid, static_cast<StackId>(event.Get(Field::kStack)), event.time,
                        event.Duration(Field::kDuration), event.Duration(Field::kUnsampled)};
    events_ += sample.HasStack();
    for (Observer* observer : observers_) observer->OnSample(sample);
  }

  static Call WaitUntil(const Event& event) {
    return {.label = event.label,
            .begin = {.time = event.time - event.Duration(Field::kDuration)},
            .end = event.time,
            .tid = event.tid,
            .stack = static_cast<StackId>(event.Get(Field::kStack))};
  }

  void AddPolls(const Event& event) {
    const Polls polls{WaitUntil(event), event.Get(Field::kCount),
                      static_cast<uint64_t>(event.Duration(Field::kPayload)),
                      event.Get(Field::kShortest), event.Get(Field::kLongest)};
    if (!window_.Contains(polls.call.Start())) return;
    ++events_;
    const bool is_mpi = event.label->api == format::Api::kMpi;
    for (Observer* observer : observers_) {
      is_mpi ? observer->OnPolls(polls) : observer->OnQueries(polls);
    }
  }

  void EndBlocked(Call wait, int64_t end, bool open) {
    wait.end = std::max(wait.end, end);
    wait.open = open;
    AddWait(wait);
  }

  // Like ranges, waits are cut to the captures and to the window.
  void AddWait(const Call& wait) {
    captures_->ForEachPart(wait.Start(), wait.end, [&](int64_t start, int64_t end) {
      Call part = wait;
      part.begin.time = start;
      part.end = end;
      part.open = wait.open && end == wait.end;
      if (!WasDiscarded(part)) AddPartOfWait(part);
    });
  }

  // A flight recorder keeps the begin of what has no end, also if that fell outside a capture.
  bool WasDiscarded(const Call& call) const {
    return call.end < kept_from_ && (call.open || call.label->api == format::Api::kBlocked);
  }

  void AddPartOfWait(Call wait) {
    if (wait.end < window_.from || wait.Start() >= window_.to) return;
    wait.begin.time = window_.Clamp(wait.Start());
    wait.end = window_.Clamp(wait.end);
    ++events_;
    for (Observer* observer : observers_) observer->OnWait(wait);
  }

  // Their ends may have been in the missing frames.
  void LoseOpenEvents() {
    pairing_.Gap();
    nccl_.Gap();
    shared_stacks_.clear();
    allocations_.ForgetCalls();
    for (const auto& [tid, wait] : std::exchange(blocked_, {})) AddWait(wait);
  }

  Event WithSharedStack(Event event) {
    StackId& shared = shared_stacks_[event.tid];
    if (event.Has(Field::kStack)) shared = event.Get(Field::kStack);
    event.fields |= format::Bit(Field::kStack);
    event.values[static_cast<size_t>(Field::kStack)] = shared;
    return event;
  }

  void AddMemoryChange(const Event& event) {
    allocations_.Add(event);
    if (!window_.Contains(event.time)) return;
    const MemoryChange change{event.label,
                              event.Get(Field::kAddress),
                              event.Get(Field::kBytes),
                              event.time,
                              event.tid,
                              static_cast<StackId>(event.Get(Field::kStack)),
                              event.kind == Kind::kTensorFree};
    ++events_;
    for (Observer* observer : observers_) observer->OnMemoryChange(change);
  }

  void OnAllocation(const Allocation& block) override {
    for (Observer* observer : observers_) observer->OnAllocation(block);
  }

  void OnOperator(const TorchOperator& op) override {
    ++events_;
    for (Observer* observer : observers_) observer->OnOperator(op);
  }

  void OnThreadEnd(uint32_t tid, int64_t time) override {
    for (Observer* observer : observers_) observer->OnThreadEnd(tid, time);
  }

  void OnRange(const Range& range) override {
    const Transfer* transfer = nccl_.TransferOf(range);
    if (transfer == nullptr) return AddRange(range);
    Range described = range;
    described.transfer = transfer;
    AddRange(described);
  }

  void AddRange(const Range& range) {
    ++events_;
    for (Observer* observer : observers_) observer->OnRange(range);
  }

  void OnMark(const Mark& mark) override {
    ++events_;
    for (Observer* observer : observers_) observer->OnMark(mark);
  }

  void OnCall(const Call& call) override {
    if (WasDiscarded(call)) return;
    if (!communication_only_ || call.label->role == format::Role::kGraphLaunch) join_.Add(call);
    nccl_.Add(call);
    if (!window_.Contains(call.Start())) return;
    ++events_;
    for (Observer* observer : observers_) observer->OnCall(call);
  }

  void OnCommunication(const Communication& communication) override {
    if (!window_.Contains(communication.call.Start()) || WasDiscarded(communication.call)) return;
    ++events_;
    for (Observer* observer : observers_) observer->OnCommunication(communication);
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    // CUPTI delivers late, so a flight recording may hold work from the time that it discarded.
    if (launch == nullptr && operation.end < kept_from_) return;
    ++events_;
    for (Observer* observer : observers_) observer->OnOperation(operation, launch);
  }

  void OnDependency(const Dependency& dependency) override {
    for (Observer* observer : observers_) observer->OnDependency(dependency);
  }

  void OnUnreportedLaunch(const Call& launch) override {
    for (Observer* observer : observers_) observer->OnUnreportedLaunch(launch);
  }

  const TraceFile& file_;
  Window window_;
  bool communication_only_;
  const std::vector<Observer*>& observers_;
  Notes& notes_;
  StackTable stacks_;
  StackNames stack_names_;
  TrackNames names_;
  EventDecoder decoder_;
  std::shared_ptr<const Captures> captures_;
  int64_t kept_from_;
  Pairing pairing_;
  AllocationJoin allocations_;
  NcclJoin nccl_;
  std::map<uint32_t, Call> blocked_;           // By tid.
  std::map<uint32_t, StackId> shared_stacks_;  // By tid: that of the latest operator or allocation.
  GraphJoin graphs_;
  StreamOrder streams_{*captures_};
  LaunchJoin join_{graphs_, streams_};
  KeptTransfers kept_transfers_{observers_};
  TraceHealth health_;
  int64_t last_time_;
  uint64_t events_ = 0;
};

}  // namespace

TraceTotals ReadTrace(const TraceFile& file, const ReadOptions& options,
                      const std::vector<Observer*>& observers, Notes& notes) {
  return Reader(file, options, observers, notes).Read();
}

}  // namespace gpuprof
