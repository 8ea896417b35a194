// What each thread was in when its trace ended. A ThreadTail follows each thread's events. At the
// end of the trace each gives a state, and a weight by which one thread is chosen to speak for its
// rank.
#include <map>
#include <tuple>

#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/common/report.h"
#include "viewer-export/reports/last/thread_tail.h"

namespace gpuprof {
namespace {

// The earlier conditions outweigh all later ones.
uint32_t WeightOf(std::initializer_list<bool> conditions) {
  uint32_t weight = 0;
  for (const bool condition : conditions) weight = 2 * weight + condition;
  return weight;
}

Row RowOf(const LastState& thread) {
  return {NumberCell(thread.rank),
          NumberCell(thread.pid),
          NumberCell(thread.tid),
          TextCell(thread.thread_name),
          Name(thread.KindName()),
          thread.name,
          thread.number ? Cell(*thread.number) : Cell(),
          thread.communicator != CommunicatorId::kUnknown
              ? Name(CommunicatorName(thread.communicator))
              : Cell(),
          TextCell(thread.waits_for),
          thread.since ? NumberCell(*thread.since) : Cell(),
          thread.since ? Cell(thread.duration) : Cell(),
          TextCell(thread.range),
          TextCell(thread.place.site),
          thread.place.stack,
          TextCell(thread.last_collective),
          thread.unreported.count,
          TextCell(thread.unreported.latest),
          TextCell(thread.holds)};
}

class LastReport : public Report {
 public:
  LastReport(Facts& facts, const RowOptions& options) : stack_depth_(options.stack_depth) {
    facts.Need({.clocks = true});
  }

  void Begin(const TraceContext& context) override {
    context_ = &context;
    end_ = context.trace.clock.ToRun(context.trace.alive_at);
    const std::span<const Captures::Span> captures = context.captures->From(RunTime::kEarliest);
    last_capture_ =
        captures.empty() ? Captures::Span{RunTime{}, RunTime::kForEver} : captures.back();
  }

  void OnRange(const Range& range) override { AddRange(range, StackId::kNone); }
  void OnOperator(const TorchOperator& op) override { AddRange(op.range, op.stack); }
  void OnMark(const Mark& mark) override { Tail(mark.tid, mark.time); }
  void OnCall(const Call& call) override { AddCall(call, {}); }
  void OnPolls(const Polls& polls) override {
    Tail(polls.call.tid, polls.call.end).AddPolls(polls.call);
  }
  void OnQueries(const Polls& queries) override {
    Tail(queries.call.tid, queries.call.end).AddQueries(queries.call);
  }
  void OnWait(const Wait& wait) override {
    Tail(wait.tid, wait.end).AddWait(wait, FunctionsOf(wait.stack).back());
  }
  void OnSample(const Sample& sample) override {
    if (sample.stack == StackId::kNone) return;
    Tail(sample.tid, sample.time).AddSample(sample, FunctionsOf(sample.stack));
  }
  void OnThreadEnd(Tid tid, RunTime time) override { Tail(tid, time).End(time); }
  void OnUnreportedLaunch(const Call& launch) override { tails_[launch.tid].AddUnreported(launch); }

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    // NCCL's calls come as ranges, and only their kernels here.
    if (call.label->api != format::Api::kMpi) return NoteKernel(communication);
    AddCall(call, communication.transfers);
    for (const Transfer& transfer : communication.transfers) {
      // One from an earlier capture may have ended unrecorded.
      if (call.result != 0 || call.Start() < last_capture_.begin) continue;
      open_transfers_.Add(call.label->name, transfer);
      locks_.Add(call, transfer);
    }
  }

  void OnKeptTransfer(const KeptTransfer& kept) override {
    switch (kept.kind) {
      case KeptTransfer::Kind::kLatestCollective:
        return tails_[kept.tid].AddEarlierCollective(kept.transfer, kept.time);
      case KeptTransfer::Kind::kGraphCollective:
        replays_.insert_or_assign(kept.tid, Replay{kept});
        return;
      case KeptTransfer::Kind::kUnfinishedRequests:
        if (kept.time < last_capture_.begin) return;
        return open_transfers_.Add(kept.transfer.label->name, kept.transfer,
                                   std::min<uint64_t>(kept.count, UINT32_MAX));
    }
  }

  void OnUnfinishedRequests(std::span<const KeptTransfer> requests) override {
    open_transfers_ = {};
    for (const KeptTransfer& request : requests) OnKeptTransfer(request);
  }

  void End() override {
    // After an exec, the process lives on in another trace.
    if (context_->trace.ending != format::Ending::kExec) AddThreads();
    tails_.clear();
    replays_.clear();
    functions_.clear();
    locks_ = {};
    open_transfers_ = {};
  }

  void Merge(Fact& other) override {
    for (LastState& thread : std::exchange(static_cast<LastReport&>(other).threads_, {})) {
      threads_.push_back(std::move(thread));
    }
  }

  void Serialise(Archive& archive) override { archive(threads_); }

  Table Tabulate(const TableOptions& options) override {
    Table table{.columns = {{"rank", Unit::kNumber},
                            {"pid", Unit::kNumber},
                            {"thread", Unit::kNumber},
                            {"thread_name", Unit::kText},
                            {"state", Unit::kText},
                            {"name", Unit::kCode},
                            {"number", Unit::kNumber},
                            {"communicator", Unit::kText},
                            {"waits_for", Unit::kText},
                            {"since_ns", Unit::kInstant},
                            {"duration_ns", Unit::kNanoseconds},
                            {"range", Unit::kText},
                            {"site", Unit::kSite},
                            {"stack", Unit::kCode},
                            {"last_collective", Unit::kText},
                            {"unreported_ops", Unit::kNumber},
                            {"last_unreported", Unit::kCode},
                            {"holds", Unit::kText}}};
    std::ranges::sort(threads_, {}, [](const LastState& thread) {
      return std::tuple(thread.rank, ~thread.weight, thread.process_start, thread.pid, thread.tid);
    });
    table.outline = OutlineOf(threads_, options.limit);
    for (const LastState& thread : threads_) table.rows.push_back(RowOf(thread));
    table.Order(options);
    return table;
  }

 private:
  // The last collective in the latest graph that a thread launched.
  struct Replay {
    KeptTransfer last;
    bool has_finished = false;
  };

  void NoteKernel(const Communication& kernel) {
    const auto found = replays_.find(kernel.call.tid);
    if (found == replays_.end() || found->second.last.launch != kernel.call.correlation) return;
    for (const Transfer& transfer : kernel.transfers) {
      found->second.has_finished |=
          transfer.IsCollective() && transfer.number == found->second.last.transfer.number;
    }
  }

  ThreadTail& Tail(Tid tid, RunTime time) {
    end_ = std::max(end_, time);
    return tails_[tid];
  }

  void AddRange(Range range, StackId stack) {
    range.open |= range.end >= last_capture_.end;
    Tail(range.tid, range.end).AddRange(range, stack);
  }

  void AddCall(Call call, std::span<const Transfer> transfers) {
    call.open &= call.Start() >= last_capture_.begin;  // Or else its capture's end cut it.
    Tail(call.tid, call.end).AddCall(call, transfers);
  }

  const std::vector<Name>& FunctionsOf(StackId stack) {
    std::vector<Name>& functions = functions_[stack];
    if (functions.empty()) functions = UserFunctions(context_->stacks.OfSample(stack));
    return functions;
  }

  void AddThreads() {
    const Trace& trace = context_->trace;
    const bool has_exited = trace.ending == format::Ending::kExit;
    const bool is_stale = last_capture_.end < end_ && trace.ending != format::Ending::kTimer;
    end_ = std::min(end_, last_capture_.end);
    for (const auto& [tid, replay] : replays_) {
      const auto tail = tails_.find(tid);
      if (tail == tails_.end()) continue;  // All that the thread did was discarded.
      tail->second.AddReplayedCollective(replay.last.transfer, replay.last.time,
                                         replay.has_finished);
    }
    bool communicates = false, launches = false;
    for (const auto& [tid, tail] : tails_) {
      communicates |= tail.Communicates();
      launches |= tail.Launches();
    }
    tails_.try_emplace(MainThreadOf(trace.process.pid));
    for (const auto& [tid, tail] : tails_) {
      const bool is_main = tid == MainThreadOf(trace.process.pid);
      // A library's thread may end the process, as Open MPI's does when its launcher is killed.
      const bool was_cut_short = tail.IsInside() || (is_main && tail.IsBlocked());
      const bool is_gone = tail.HasEnded() || (has_exited && (is_stale || !was_cut_short));
      if (is_gone && !is_main && !tail.HasUnreported()) continue;
      LastState state = tail.StateAtEnd({*context_, open_transfers_, end_, stack_depth_});
      if (is_gone) {
        state = {.kind = LastState::Kind::kExited,
                 .name = Name("[exited]"),
                 .last_collective = state.last_collective,
                 .unreported = state.unreported};
      }
      if (state.name.Empty()) state.name = Name("[unknown]");
      state.holds = Name(locks_.Describe());
      state.is_stale = is_stale && !is_gone;
      state.rank = trace.process.rank;
      state.pid = trace.process.pid;
      state.tid = tid;
      state.thread_name = context_->names.OfThread(tid);
      state.process_start = trace.clock.ToRun(trace.process.started_at);

      const bool works = tail.Communicates() || tail.Launches();
      const bool is_in_call = works && state.kind <= LastState::Kind::kCuda;
      const bool joins = !state.last_collective.Empty();
      // The rank is best told by a living process that communicates or launches, and in that
      // process by the thread that takes part in collectives, is in a call, or is the main one.
      state.weight = WeightOf({communicates, launches, !has_exited, !is_gone, joins && is_in_call,
                               joins && is_main, is_in_call, works && is_main, works, is_main});
      threads_.push_back(std::move(state));
    }
  }

  size_t stack_depth_;
  std::vector<LastState> threads_;

  // Of the trace being read.
  const TraceContext* context_ = nullptr;
  RunTime end_{};
  Captures::Span last_capture_{};
  std::map<Tid, ThreadTail> tails_;
  std::map<Tid, Replay> replays_;
  std::unordered_map<StackId, std::vector<Name>> functions_;
  OpenTransfers open_transfers_;
  HeldLocks locks_;
};

}  // namespace

extern constexpr ReportSpec kLastReport{
    "last", "What each thread was in last", GetReport<LastReport>,
    ReportSpec::Shown::kOnPageIfUnfinished, /*needs_whole_run=*/true};

}  // namespace gpuprof
