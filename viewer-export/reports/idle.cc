// Each process explains the gaps that its own work ends. The work of the rank's other processes may
// fill some of a lane's, so the explanations are only added up once the rank is complete.
#include <fmt/core.h>

#include "viewer-export/derive/activity_grouping.h"
#include "viewer-export/derive/idle_causes.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

struct IdleTime {
  uint64_t gaps = 0, time = 0, longest = 0;
  uint64_t latest_gap = 0, time_in_latest = 0;

  void Add(uint64_t gap, uint64_t more) {
    if (std::exchange(latest_gap, gap) != gap) {
      ++gaps;
      time_in_latest = 0;
    }
    time += more;
    longest = std::max(longest, time_in_latest += more);
  }
  void Merge(const IdleTime& other) {
    gaps += other.gaps;
    time += other.time;
    longest = std::max(longest, other.longest);
  }
};

// A part of a gap that is yet to be blamed. The host's part asks what the launching thread did
// throughout it, and the others which range held the launch.
struct Question {
  int64_t start, end;
  uint32_t tid;
  Lane lane;
  IdleCause cause;
  int64_t part_start, part_end, gap_end;
  Name waited_for;
  const Label *operation, *launch;
  StackId launch_stack;

  bool operator<(const Question& other) const {
    return std::tie(tid, start) < std::tie(other.tid, other.start);
  }
};

// An operation, or a blamed part of the gap before one.
struct Stretch {
  static constexpr uint32_t kBusy = UINT32_MAX;

  Lane lane;
  uint32_t pid;
  uint32_t row;
  int64_t gap_end, start, end;

  bool operator<(const Stretch& other) const {
    return std::tie(lane, gap_end, pid, row) <
           std::tie(other.lane, other.gap_end, other.pid, other.row);
  }
};

// The `call` of a host's row, or the `waited_for` of a stream's. Rows are not split by shape, which
// leaves that part of their keys free.
template <typename Key>
auto& DetailOf(Key& key) {
  return key.shape;
}

// The time before a graph's node belongs to the line that launched it, not that which captured it.
Operation WithoutOrigin(const Label* label) {
  return {.label = label, .kind = format::Kind::kKernel};
}

ReportOptions WithSite(ReportOptions options) {
  options.by_site = true;
  options.by_size = options.by_shape = false;
  return options;
}

class IdleReport : public Report {
 public:
  explicit IdleReport(const ReportOptions& options)
      : options_(options),
        grouping_(WithSite(options), {{"cause", Unit::kText}, {"name", Unit::kText, 0, true}}) {}

  void Begin(const TraceContext& trace) override {
    grouping_.Begin(trace);
    pid_ = trace.file.process.pid;
    has_gpu_work_ = trace.HasGpuWork();
    captures_ = trace.captures;
    gaps_ = IdleGaps(-kMaxTime);
    rank_ = trace.file.process.rank;
    gpus_ = ProcessGpus(trace);
    shared_.clear();
    operation_names_ = {};
    awaited_names_.clear();
  }

  void OnRange(const Range& range) override { Keep(range); }
  void OnOperator(const TorchOperator& op) override { Keep(op.range); }
  void OnCall(const Call& call) override { Keep(call); }
  void OnCommunication(const Communication& communication) override {
    if (communication.call.label->api == format::Api::kMpi) Keep(communication.call);
  }
  void OnPolls(const Polls& polls) override { Keep(polls); }
  void OnQueries(const Polls& queries) override { Keep(queries); }
  void OnWait(const Call& wait) override { Keep(wait); }
  void OnSample(const Sample& sample) override { Keep(sample); }
  void OnUnreportedLaunch(const Call& launch) override { gaps_.AddUnreported(launch); }

  void OnOperation(const Operation& operation, const Call* launch) override {
    const Gpu& gpu = gpus_.Of(operation.label->device);
    const Lane lane = Lane::Of(operation, gpu, pid_, options_);
    const int64_t filled_until = FilledUntil(lane, gpu, operation);
    const int64_t gap_end = operation.start;
    stretches_.Add({lane, pid_, Stretch::kBusy, gap_end, operation.start, operation.end});
    for (const GapPart& part : gaps_.Add(lane, operation, launch, filled_until)) {
      if (part.Empty()) continue;
      captures_->ForEachPart(part.start, part.end, [&](int64_t start, int64_t end) {
        AddPart(lane, {part.cause, start, end, part.awaited, part.is_inferred}, operation, launch);
      });
    }
  }

  void End() override {
    host_.Explain(questions_, [&](const Question& question, const Activity& activity) {
      const bool is_host = question.cause == IdleCause::kHost;
      stretches_.Add({question.lane, pid_, RowOf(Blame(question, activity)), question.gap_end,
                      is_host ? activity.start : question.part_start,
                      is_host ? activity.end : question.part_end});
    });
  }

  void EndRank() override {
    std::optional<Lane> lane;
    int64_t busy_until = 0;
    stretches_.Drain([&](const Stretch& stretch) {
      if (stretch.row == Stretch::kBusy) {
        busy_until = lane == stretch.lane ? std::max(busy_until, stretch.end) : stretch.end;
        lane = stretch.lane;
        ++gap_number_;
      } else if (lane == stretch.lane && stretch.end > busy_until) {
        rows_[stretch.row].second.Add(gap_number_,
                                      stretch.end - std::max(stretch.start, busy_until));
      }
    });
  }

  void Merge(Report& other) override {
    auto& theirs = static_cast<IdleReport&>(other);
    std::vector<uint32_t> my_rows;
    for (const auto& [key, idle] : std::exchange(theirs.rows_, {})) {
      my_rows.push_back(RowOf(key));
      rows_[my_rows.back()].second.Merge(idle);
    }
    theirs.row_numbers_.clear();
    theirs.stretches_.Drain([&](Stretch stretch) {
      if (stretch.row != Stretch::kBusy) stretch.row = my_rows[stretch.row];
      stretches_.Add(stretch);
    });
  }

  void Carry(Archive& archive) override { archive(rows_); }

  Table Finish() override {
    Table table{.columns = grouping_.Columns()};
    table.columns.insert(table.columns.end(), {{"count", Unit::kNumber, 1},
                                               {"idle_ns", Unit::kNanoseconds},
                                               {"percent", Unit::kPercent},
                                               {"max_ns", Unit::kNanoseconds, 2},
                                               {"call", Unit::kText, 3, true},
                                               {"waited_for", Unit::kText, 0, true}});
    uint64_t whole = 0;
    for (const auto& [key, idle] : rows_) whole += idle.time;
    for (const auto& [key, idle] : std::exchange(rows_, {})) {
      if (idle.time == 0) continue;
      Row& row = table.rows.emplace_back();
      grouping_.AppendTo(row, key);
      const bool is_wait = key.own[0] == NameOfCause(IdleCause::kStreamWait);
      row.insert(row.end(), {idle.gaps, idle.time, 100.0 * idle.time / whole, idle.longest,
                             is_wait ? Name() : DetailOf(key), is_wait ? DetailOf(key) : Cell()});
    }
    row_numbers_.clear();
    return table;
  }

 private:
  template <typename Event>
  void Keep(const Event& event) {
    if (has_gpu_work_) host_.Add(event);
  }

  // On a GPU that processes share, a gap is one in the work of them all.
  int64_t FilledUntil(const Lane& lane, const Gpu& gpu, const Operation& operation) {
    if (gpu.shared == nullptr || !Lane::IsWholeGpu(options_)) return INT64_MIN;
    const auto [cursor, is_new] = shared_.try_emplace(gpu.shared, *gpu.shared);
    // The rank's first operation may end a gap too, so its lane begins before all work.
    if (is_new) stretches_.Add({lane, pid_, Stretch::kBusy, INT64_MIN, -kMaxTime, -kMaxTime});
    return cursor->second.IdleSince(operation.start, rank_);
  }

  void AddPart(const Lane& lane, const GapPart& part, const Operation& operation,
               const Call* launch) {
    if (launch == nullptr) {
      const Operation bare = WithoutOrigin(operation.label);
      const RowKey key = grouping_.KeyOf({NameOfCause(part.cause)}, Subject::Of(bare, nullptr));
      return stretches_.Add({lane, pid_, RowOf(key), operation.start, part.start, part.end});
    }
    const bool is_host = part.cause == IdleCause::kHost;
    questions_.Add({is_host ? part.start : launch->Start(),
                    is_host ? part.end : launch->Start() + 1, launch->tid, lane, part.cause,
                    part.start, part.end, operation.start, WaitedFor(part, operation),
                    operation.label, launch->label, launch->stack});
  }

  Name WaitedFor(const GapPart& part, const Operation& waiter) {
    if (part.cause != IdleCause::kStreamWait) return {};
    const Label& label = *part.awaited.label;
    const bool is_elsewhere = label.device != waiter.label->device;
    Name& text = awaited_names_[{label.index, part.awaited.kind, is_elsewhere, part.is_inferred}];
    if (!text.Empty()) return text;
    const Name name = operation_names_.Of({.label = &label, .kind = part.awaited.kind});
    text = Name(fmt::format("{}{}{}{}{}", name.View(), kStreamMark, label.stream.value_or(0),
                            is_elsewhere ? fmt::format(" of device {}", label.device) : "",
                            part.is_inferred ? kInferredMark : ""));
    return text;
  }

  Name NameOfCause(IdleCause cause) {
    Name& name = cause_names_[static_cast<size_t>(cause)];
    if (name.Empty()) name = Name(NameOf(cause));
    return name;
  }

  RowKey Blame(const Question& question, const Activity& activity) {
    const Name cause = NameOfCause(question.cause);
    const Operation operation = WithoutOrigin(question.operation);
    const Call launch{
        .label = question.launch, .tid = question.tid, .stack = question.launch_stack};
    if (question.cause == IdleCause::kHost) {
      RowKey key = grouping_.KeyOfActivity(cause, activity, launch, &operation);
      if (activity.call != nullptr) DetailOf(key) = activity.call->name;
      return key;
    }
    const Name name = activity.range.Empty() ? launch.label->name : activity.range;
    RowKey key = grouping_.KeyOf({cause, name}, Subject::Of(operation, &launch));
    DetailOf(key) = question.waited_for;
    return key;
  }

  uint32_t RowOf(const RowKey& key) {
    const auto [found, is_new] = row_numbers_.try_emplace(key, rows_.size());
    if (is_new) rows_.emplace_back(key, IdleTime());
    return found->second;
  }

  ReportOptions options_;
  ActivityGrouping grouping_;
  std::array<Name, 4> cause_names_;

  // Of the trace being read.
  uint32_t rank_ = 0, pid_ = 0;
  bool has_gpu_work_ = false;
  std::shared_ptr<const Captures> captures_;
  ProcessGpus gpus_;
  std::unordered_map<const SharedGpu*, SharedGpu::Cursor> shared_;
  IdleGaps gaps_;
  OperationNames operation_names_;
  std::map<std::tuple<uint32_t, format::Kind, bool, bool>, Name> awaited_names_;
  HostActivity host_;
  Sorter<Question> questions_;

  Sorter<Stretch> stretches_;  // Of the rank.
  uint64_t gap_number_ = 0;
  std::vector<std::pair<RowKey, IdleTime>> rows_;
  std::unordered_map<RowKey, uint32_t, RowKey::Hash> row_numbers_;
};

}  // namespace

std::unique_ptr<Report> MakeIdleReport(const ReportOptions& options) {
  return std::make_unique<IdleReport>(options);
}

}  // namespace gpuprof
