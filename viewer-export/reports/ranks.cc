#include <map>

#include "viewer-export/derive/activity_grouping.h"
#include "viewer-export/derive/lateness.h"
#include "viewer-export/derive/rank_waits.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

struct Question {
  int64_t start, end;
  uint32_t tid;
  Approaches* answers;
  const Label* call;
  StackId call_stack;

  bool operator<(const Question& other) const {
    return std::tie(tid, start) < std::tie(other.tid, other.start);
  }
};

class RanksReport : public Report {
 public:
  explicit RanksReport(const ReportOptions& options)
      : with_stack_(options.stack_depth != 0),
        places_({.by_site = true, .stack_depth = options.stack_depth}, {}) {}

  void Begin(const TraceContext& trace) override {
    places_.Begin(trace);
    captures_ = trace.captures;
    const TraceFile& file = trace.file;
    RankTimes read{.is_read = true, .host = Name(file.process.host)};
    if (file.clock) {
      read.clock_offset = file.clock->offset;
      read.clock_error = file.clock->error;
    }
    own_ = &ranks_[file.process.rank];
    own_->Merge(read);
    waits_ = {trace, [this](const Encounter& encounter) { Charge(encounter); }};
    meets_others_ = file.matched && trace.HasTransfers();
  }

  void OnRange(const Range& range) override { Keep(range); }
  void OnOperator(const TorchOperator& op) override { Keep(op.range); }
  void OnCall(const Call& call) override { Keep(call); }
  void OnWait(const Call& wait) override { Keep(wait); }
  void OnSample(const Sample& sample) override {
    own_->cpu += sample.sampled + sample.unsampled;
    Keep(sample);
  }
  void OnPolls(const Polls& polls) override {
    own_->communication += polls.total;
    own_->unexplained += polls.total;
    Keep(polls);
  }

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    waits_.Add(communication);
    if (call.label->api != format::Api::kMpi) return;  // NCCL's time is that of its kernels.
    own_->communication += call.end - call.Start();
    Keep(call);
  }

  void OnOperation(const Operation& operation, const Call* /*launch*/) override {
    own_->gpu += operation.end - operation.start;
    if (IsCommunication(operation)) own_->communication += operation.end - operation.start;
  }

  void End() override {
    waits_.Finish();
    threads_.clear();
    host_.Explain(questions_, [&](const Question& question, const Activity& activity) {
      const Call next{.label = question.call, .tid = question.tid, .stack = question.call_stack};
      question.answers->times[places_.KeyOfActivity({}, activity, next)] +=
          activity.end - activity.start;
    });
  }

  void Merge(Report& other) override {
    for (const auto& [number, rank] : std::exchange(static_cast<RanksReport&>(other).ranks_, {})) {
      ranks_[number].Merge(rank);
    }
  }

  void Carry(Archive& archive) override { archive(ranks_); }

  Table Finish() override {
    Table table{.columns = {{"rank", Unit::kNumber},
                            {"cpu_ns", Unit::kNanoseconds, 3},
                            {"gpu_ns", Unit::kNanoseconds, 3, true},
                            {"comm_ns", Unit::kNanoseconds, 2, true},
                            {"wait_ns", Unit::kNanoseconds, 0, true},
                            {"caused_wait_ns", Unit::kNanoseconds, 1, true},
                            {"clock_offset_ns", Unit::kNanoseconds, 5, true},
                            {"clock_error_ns", Unit::kNanoseconds, 4, true},
                            {"root_wait_ns", Unit::kNanoseconds, 0, true},
                            {"unexplained_ns", Unit::kNanoseconds, 1, true},
                            {"host", Unit::kText, 6},
                            {"extra_ns", Unit::kNanoseconds, 1},
                            {"name", Unit::kText, 2},
                            {"site", Unit::kCode},
                            {"inferred_wait_ns", Unit::kNanoseconds, 0, true}}};
    if (with_stack_) table.columns.push_back({"stack", Unit::kCode});
    const std::map<uint32_t, uint64_t> root_waits = RootWaits(ranks_);
    for (const auto& [number, rank] : std::exchange(ranks_, {})) {
      if (!rank.is_read && rank.caused_wait == 0 && root_waits.at(number) == 0) continue;
      table.rows.push_back(RowOf(number, rank, root_waits.at(number)));
      table.rows.back().resize(table.columns.size());
    }
    table.says_little = table.rows.size() < 2;
    return table;
  }

 private:
  template <typename Event>
  void Keep(const Event& event) {
    if (meets_others_) host_.Add(event);
  }

  void Charge(const Encounter& encounter) {
    const Call& call = encounter.call;
    const auto ask = [&](Approaches& answers, int64_t start) {
      if (start >= encounter.called_at) return;
      uint64_t unrecorded = encounter.called_at - start;
      captures_->ForEachPart(start, encounter.called_at, [&](int64_t from, int64_t to) {
        questions_.Add({from, to, call.tid, &answers, call.label,
                        encounter.launch_stack.value_or(call.stack)});
        unrecorded -= to - from;
      });
      if (unrecorded != 0) answers.times[{.site = Name(kBetweenCaptures)}] += unrecorded;
    };
    Thread& thread = threads_[{call.tid, call.label->api}];
    if (encounter.awaited_rank) {
      RankTimes& awaited = ranks_[*encounter.awaited_rank];
      own_->wait += encounter.wait;
      own_->inferred_wait += encounter.InferredWait();
      awaited.caused_wait += encounter.wait;
      if (encounter.is_notable && encounter.free_since) {
        Lateness& theirs = awaited.lateness[encounter.awaited.members];
        ++theirs.early.count;
        theirs.wait += encounter.wait;
        ask(theirs.early, *encounter.free_since);
        thread.waits.AddTo(theirs.early, encounter.awaited.in_step, encounter.awaited.peer);
      }
    }
    if (encounter.is_late && encounter.free_since) {
      Approaches& late = own_->lateness[encounter.waiting.members].late;
      // Sends in a row share one approach.
      if (thread.late_until <= *encounter.free_since) {
        ++late.count;
        thread.waits.AddTo(late, encounter.waiting.in_step, encounter.waiting.peer);
      }
      ask(late, std::max(thread.late_until, *encounter.free_since));
      thread.late_until = encounter.called_at;
    }
    if (encounter.awaited_rank && encounter.is_notable && encounter.wait != 0) {
      thread.waits.Add(encounter.order, *encounter.awaited_rank, encounter.wait);
    }
    own_->unexplained += encounter.Unexplained();
    if (encounter.unseen_peer && encounter.Unexplained() != 0) {
      ranks_.try_emplace(*encounter.unseen_peer);
      thread.waits.Add(encounter.order, *encounter.unseen_peer, encounter.Unexplained());
    }
  }

  static Row RowOf(uint64_t number, const RankTimes& rank, uint64_t root_wait) {
    if (!rank.is_read) return {number, {}, {}, {}, {}, rank.caused_wait, {}, {}, root_wait};
    Row row{number,
            rank.cpu,
            rank.gpu,
            rank.communication,
            rank.wait,
            rank.caused_wait,
            rank.clock_offset.value_or(0),
            rank.clock_offset ? Cell(rank.clock_error) : Cell(),
            root_wait,
            rank.unexplained,
            rank.host};
    if (const auto extra = rank.LargestExtra()) {
      const auto& [place, time] = *extra;
      const Name name = place.own[1];
      row.insert(row.end(), {time, TextCell(name), place.site, rank.inferred_wait, place.stack});
    } else {
      row.insert(row.end(), {{}, {}, {}, rank.inferred_wait});
    }
    return row;
  }

  bool with_stack_;
  ActivityGrouping places_;
  std::map<uint32_t, RankTimes> ranks_;

  // Of the trace being read.
  RankTimes* own_ = nullptr;
  bool meets_others_ = false;
  std::shared_ptr<const Captures> captures_;
  RankWaits::Subscription waits_;
  Sorter<Question> questions_;
  struct Thread {
    int64_t late_until = INT64_MIN;
    RecentWaits waits;
  };
  std::map<std::pair<uint32_t, format::Api>, Thread> threads_;
  HostActivity host_;
};

}  // namespace

std::unique_ptr<Report> MakeRanksReport(const ReportOptions& options) {
  return std::make_unique<RanksReport>(options);
}

}  // namespace gpuprof
