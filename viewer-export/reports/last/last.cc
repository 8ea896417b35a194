#include <map>
#include <tuple>

#include "viewer-export/reports/last/thread_tail.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/reports/common/report.h"
#include "viewer-export/join/kept_transfers.h"

namespace gpuprof {
namespace {

// The earlier conditions outweigh all later ones.
uint32_t WeightOf(std::initializer_list<bool> conditions) {
  uint32_t weight = 0;
  for (const bool condition : conditions) weight = 2 * weight + condition;
  return weight;
}

Row RowOf(const LastState& thread) {
  return {uint64_t{thread.rank},
          uint64_t{thread.pid},
          uint64_t{thread.tid},
          TextCell(thread.thread_name),
          Name(thread.KindName()),
          thread.name,
          thread.number ? Cell(*thread.number) : Cell(),
          thread.communicator != 0 ? Name(CommunicatorName(thread.communicator)) : Cell(),
          TextCell(thread.waits_for),
          thread.since ? Cell(*thread.since) : Cell(),
          thread.since ? Cell(thread.duration) : Cell(),
          TextCell(thread.range),
          TextCell(thread.place.site),
          thread.place.stack,
          TextCell(thread.last_collective),
          thread.unreported.count,
          TextCell(thread.unreported.latest)};
}

class LastReport : public SelfOrderingReport, public KeptTransferObserver {
 public:
  explicit LastReport(const ReportOptions& options) : stack_depth_(options.stack_depth) {}

  void Begin(const TraceContext& trace) override {
    trace_ = &trace;
    end_ = RunTime(trace.file.alive_at, trace.file.to_run_time);
    const std::span<const Captures::Span> captures = trace.captures->From(-kMaxTime);
    last_capture_ = captures.empty() ? Captures::Span{0, Captures::kForEver} : captures.back();
  }

  void OnRange(const Range& range) override { AddRange(range, 0); }
  void OnOperator(const TorchOperator& op) override { AddRange(op.range, op.stack); }
  void OnMark(const Mark& mark) override { Tail(mark.tid, mark.time); }
  void OnCall(const Call& call) override { AddCall(call, {}); }
  void OnPolls(const Polls& polls) override {
    Tail(polls.call.tid, polls.call.end).AddPolls(polls.call);
  }
  void OnQueries(const Polls& queries) override {
    Tail(queries.call.tid, queries.call.end).AddQueries(queries.call);
  }
  void OnWait(const Call& wait) override {
    Tail(wait.tid, wait.end).AddWait(wait, FunctionsOf(wait.stack).back());
  }
  void OnSample(const Sample& sample) override {
    if (sample.stack == 0) return;
    Tail(sample.tid, sample.time).AddSample(sample, FunctionsOf(sample.stack));
  }
  void OnThreadEnd(uint32_t tid, int64_t time) override { Tail(tid, time).End(time); }
  void OnUnreportedLaunch(const Call& launch) override { tails_[launch.tid].AddUnreported(launch); }

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    // NCCL's calls come as ranges, and only their kernels here.
    if (call.label->api != format::Api::kMpi) return NoteKernel(communication);
    AddCall(call, communication.transfers);
    for (const Transfer& transfer : communication.transfers) {
      // One from an earlier capture may have ended unrecorded.
      if (call.result == 0 && call.Start() >= last_capture_.begin)
        open_transfers_.Add(call.label->name, transfer);
    }
  }

  void OnEarlierCollective(const KeptTransfer& latest) override {
    tails_[latest.tid].AddEarlierCollective(latest.transfer, latest.time);
  }

  void OnGraphCollective(const KeptTransfer& last) override {
    replays_.insert_or_assign(last.tid, Replay{last});
  }

  void OnUnfinishedRequests(std::span<const KeptTransfer> requests) override {
    open_transfers_ = {};
    for (const KeptTransfer& request : requests) OnEarlierRequests(request, 1);
  }

  void OnEarlierRequests(const KeptTransfer& request, uint64_t unfinished) override {
    if (request.time < last_capture_.begin) return;
    open_transfers_.Add(request.transfer.label->name, request.transfer,
                        std::min<uint64_t>(unfinished, UINT32_MAX));
  }

  void End() override {
    // After an exec, the process lives on in another trace.
    if (trace_->file.ending != format::Ending::kExec) AddThreads();
    tails_.clear();
    replays_.clear();
    functions_.clear();
    open_transfers_ = {};
  }

  void Merge(Report& other) override {
    for (LastState& thread : std::exchange(static_cast<LastReport&>(other).threads_, {})) {
      threads_.push_back(std::move(thread));
    }
  }

  void Carry(Archive& archive) override { archive(threads_); }

  Table FinishInOrder(std::string_view sort_column, size_t most_rows) override {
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
                            {"site", Unit::kCode},
                            {"stack", Unit::kCode},
                            {"last_collective", Unit::kText},
                            {"unreported_ops", Unit::kNumber},
                            {"last_unreported", Unit::kCode}}};
    std::vector<LastState> threads = std::exchange(threads_, {});
    std::ranges::sort(threads, {}, [](const LastState& thread) {
      return std::tuple(thread.rank, ~thread.weight, thread.process_start, thread.pid, thread.tid);
    });
    table.outline = OutlineOf(threads, most_rows);
    for (const LastState& thread : threads) table.rows.push_back(RowOf(thread));
    if (const auto column = table.FindColumn(sort_column)) table.SortBy(*column, most_rows);
    table.Limit(most_rows);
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

  ThreadTail& Tail(uint32_t tid, int64_t time) {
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
    if (functions.empty()) functions = UserFunctions(trace_->stacks.OfSample(stack));
    return functions;
  }

  Name NameOfThread(uint32_t tid) const {
    for (const auto* names : {&trace_->names.thread_aliases, &trace_->names.threads}) {
      if (const auto found = names->find(tid); found != names->end()) return found->second;
    }
    return {};
  }

  void AddThreads() {
    const TraceFile& file = trace_->file;
    const bool has_exited = file.ending == format::Ending::kExit;
    const bool is_stale = last_capture_.end < end_ && file.ending != format::Ending::kTimer;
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
    tails_.try_emplace(file.process.pid);
    for (const auto& [tid, tail] : tails_) {
      const bool is_main = tid == file.process.pid;
      const bool is_gone = tail.HasEnded() || (has_exited && (is_stale || !tail.IsInside()));
      if (is_gone && !is_main && !tail.HasUnreported()) continue;
      LastState state = tail.StateAtEnd({*trace_, open_transfers_, end_, stack_depth_});
      if (is_gone) {
        state = {.kind = LastState::Kind::kExited,
                 .name = Name("[exited]"),
                 .last_collective = state.last_collective,
                 .unreported = state.unreported};
      }
      if (state.name.Empty()) state.name = Name("[unknown]");
      state.is_stale = is_stale && !is_gone;
      state.rank = file.process.rank;
      state.pid = file.process.pid;
      state.tid = tid;
      state.thread_name = NameOfThread(tid);
      state.process_start = RunTime(file.process.started_at, file.to_run_time);

      const bool works = tail.Communicates() || tail.Launches();
      const bool is_in_call = works && state.kind <= LastState::Kind::kCuda;
      const bool joins = !state.last_collective.Empty();
      state.weight = WeightOf({communicates, launches, !has_exited, !is_gone, joins && is_in_call,
                               joins && is_main, is_in_call, works && is_main, works, is_main});
      threads_.push_back(std::move(state));
    }
  }

  size_t stack_depth_;
  std::vector<LastState> threads_;

  // Of the trace being read.
  const TraceContext* trace_ = nullptr;
  int64_t end_ = 0;
  Captures::Span last_capture_{};
  std::map<uint32_t, ThreadTail> tails_;
  std::map<uint32_t, Replay> replays_;
  std::unordered_map<StackId, std::vector<Name>> functions_;
  OpenTransfers open_transfers_;
};

}  // namespace

std::unique_ptr<Report> MakeLastReport(const ReportOptions& options) {
  return std::make_unique<LastReport>(options);
}

}  // namespace gpuprof
