#include "viewer-export/derive/gpu_coverage.h"
#include "viewer-export/derive/rank_waits.h"
#include "viewer-export/derive/step_excess.h"
#include "viewer-export/reports/common/report.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {
namespace {

// A rank's claim to have made a step slow.
struct Blame {
  int64_t own_delay;  // Its extra time, less that in which it may have waited for other ranks.
  Rank rank;
  StepExcess excess;

  auto operator<=>(const Blame&) const = default;
};

// Of one step, summed over ranks.
struct StepCosts {
  uint64_t ranks = 0, gpu = 0, idle = 0, exposed = 0, communication = 0, wait = 0;

  void Add(const StepCosts& other) {
    ranks += other.ranks;
    gpu += other.gpu;
    idle += other.idle;
    exposed += other.exposed;
    communication += other.communication;
    wait += other.wait;
  }
};

// Of one rank, or of all.
struct StepRows {
  std::vector<StepCosts> costs;  // By step.
  std::map<uint64_t, Blame> blames;
  std::map<uint64_t, JobStep> own_times;  // Of a rank.

  StepCosts& At(uint64_t step) {
    if (step >= costs.size()) costs.resize(step + 1);
    return costs[step];
  }
  void Merge(StepRows& other) {
    for (size_t step = 0; step < other.costs.size(); ++step) At(step).Add(other.costs[step]);
    for (const auto& [step, blame] : other.blames) {
      Blame& ours = blames.try_emplace(step, blame).first->second;
      ours = std::max(ours, blame);
    }
    own_times.merge(other.own_times);
  }
};

class StepsReport : public Report {
 public:
  StepsReport(Facts& facts, const RowOptions& options)
      : job_(facts.Need({.steps = true})),
        by_rank_(options.by_rank),
        with_stack_(options.stack_depth != 0),
        steps_(facts.Get<StepTimes>()),
        coverage_(facts.Get<GpuCoverage>(GpuScope::OfRows({}))),
        waits_(facts.Get<RankWaits>()),
        kernels_(facts.Get<CommunicationKernels>()),
        excesses_(facts.Get<StepExcesses>(options.stack_depth)) {}

  void Begin(const TraceContext& context) override { trace_ = &context.trace; }

  void OnOperation(const Operation& operation, const Call* launch) override {
    StepCosts& costs = At(launch != nullptr ? launch->Start() : operation.start);
    costs.gpu += operation.end - operation.start;
    if (kernels_.Has(operation)) costs.communication += operation.end - operation.start;
  }

  // NCCL's time is that of its kernels.
  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    if (call.label->api != format::Api::kNccl)
      At(call.Start()).communication += call.end - call.Start();
  }

  void OnPolls(const Polls& polls) override { At(polls.call.Start()).communication += polls.total; }

  void End() override {
    waits_.ForEach([&](const CallWait& call) { At(call.called_at).wait += call.wait; });
    StepRows explained;
    for (const auto& [step, excess] : excesses_.ByStep()) {
      explained.blames[step] = {0, trace_->process.rank, excess};
    }
    of_rank_.Merge(explained);
  }

  void EndRank() override {
    AddGpuStates();
    const Rank rank = trace_->process.rank;
    const RankSteps& own = steps_.OfRank();
    const Window window = job_.reading.WindowOf(rank);
    for (size_t i = 0; i < own.spans.on_host.size(); ++i) {
      const auto [start, end] = own.spans.Timed()[i];
      if (!window.Contains(window.by_launch ? own.spans.on_host[i].start : start)) continue;
      of_rank_.At(own.first + i).ranks = 1;
      if (!by_rank_) continue;
      of_rank_.own_times[own.first + i] = {trace_->clock.ToCommon(start),
                                           trace_->clock.ToCommon(end)};
    }
    WeighBlames();
    rows_[by_rank_ ? rank : Rank{}].Merge(of_rank_);
    of_rank_ = {};
  }

  void Merge(Fact& other) override {
    auto& theirs = static_cast<StepsReport&>(other);
    of_rank_.Merge(theirs.of_rank_);
    for (auto& [rank, rows] : theirs.rows_) rows_[rank].Merge(rows);
  }

  void Serialise(Archive& archive) override { archive(rows_); }

  Table Tabulate(const TableOptions& options) override {
    Table table{.columns = Columns()};
    const size_t count = job_.steps ? job_.steps->Series().steps.size() : 0;
    std::vector<Row> usual;
    for (uint64_t step = 0; step < count; ++step) {
      const StepSeries& series = job_.steps->Series();
      // Within a limit, the unusual steps are the ones to keep.
      const bool may_go =
          options.sort_column.empty() && step >= series.warm_up && !series.IsSlow(step);
      for (const auto& [rank, rows] : rows_) {
        if (step >= rows.costs.size() || rows.costs[step].ranks == 0) continue;
        if (may_go && usual.size() >= options.limit) {
          ++table.omitted_rows;
        } else {
          (may_go ? usual : table.rows).push_back(RowOf(step, rank, rows));
        }
      }
    }
    if (table.FindColumn(options.sort_column)) {
      table.Order(options);
      return table;
    }
    if (table.rows.size() > options.limit)
      table.SortBy(table.FindColumn("duration").value_or(0), options.limit);
    std::ranges::move(usual, std::back_inserter(table.rows));
    table.Limit(options.limit);
    std::ranges::sort(table.rows);
    return table;
  }

 private:
  StepCosts& At(RunTime time) {
    const uint64_t step = steps_.At(time);
    return step == StepTimes::kNoStep ? outside_ : of_rank_.At(step);
  }

  void AddGpuStates() {
    coverage_.ForEachStretch([&](Rank, const GpuLane&, GpuState state, RunTime from, RunTime to) {
      steps_.SplitOnGpu(from, to, [&](uint64_t step, RunTime start, RunTime end) {
        if (step == StepTimes::kNoStep) return;
        StepCosts& costs = of_rank_.At(step);
        if (state == GpuState::kIdle) costs.idle += end - start;
        // As in LaneTimes::ExposedCommunication. It wraps around until both have been added.
        if (state == GpuState::kKernel) costs.exposed += end - start;
        if (state == GpuState::kCompute) costs.exposed -= end - start;
      });
    });
  }

  // All ranks of a job are slow together, but the others only by waiting. That shows as
  // communication, or perhaps as a wait on a lock if their library for it was not recorded.
  void WeighBlames() {
    const RankSteps& own = steps_.OfRank();
    const auto busy_time = [&](uint64_t step) {
      const StepSpan& span = own.spans.Timed()[step - own.first];
      return (span.end - span.start) - static_cast<int64_t>(of_rank_.At(step).communication);
    };
    int64_t usual_time = 0, usual_steps = 0;
    for (uint64_t step = own.first; step < own.first + own.spans.Timed().size(); ++step) {
      if (of_rank_.At(step).ranks == 0 || of_rank_.blames.contains(step)) continue;
      usual_time += busy_time(step);
      ++usual_steps;
    }
    for (auto& [step, blame] : of_rank_.blames) {
      blame.own_delay = busy_time(step) - usual_time / std::max<int64_t>(usual_steps, 1) -
                        blame.excess.in_locks / 2;
    }
  }

  std::vector<Column> Columns() const {
    using enum Unit;
    std::vector<Column> columns{
        {"step", kNumber},
        {"rank", kNumber},
        Column{"start_ns", kInstant}.Expendable(4),
        {"duration_ns", kNanoseconds},
        Column{"gpu_ns", kNanoseconds}.Expendable(1).HiddenIfBlank(),
        Column{"idle_ns", kNanoseconds}.Expendable(1).HiddenIfBlank(),
        Column{"exposed_comm_ns", kNanoseconds}.Expendable(2).HiddenIfBlank(),
        Column{"comm_ns", kNanoseconds}.Expendable(3).HiddenIfBlank(),
        Column{"wait_ns", kNanoseconds}.Expendable(1).HiddenIfBlank(),
        Column{"slow", kNumber}.Hidden(),
        {"phase", kText},
        {"extra_ns", kNanoseconds},
        {"name", kCode},
        {"site", kSite}};
    // Unless it splits the rows, the rank is part of the explanation.
    if (!by_rank_) std::rotate(&columns[1], &columns[2], &columns[kExplanation]);
    if (with_stack_) columns.push_back({"stack", kCode});
    return columns;
  }

  Row RowOf(uint64_t step, Rank rank, const StepRows& rows) const {
    const StepSeries& series = job_.steps->Series();
    const JobStep& times = by_rank_ ? rows.own_times.at(step) : series.steps[step];
    const StepCosts& costs = rows.costs[step];
    const auto mean = [&](uint64_t total) { return Mean(total, costs.ranks); };
    const bool is_slow = series.IsSlow(step);
    const auto found = rows.blames.find(step);
    const bool is_explained = found != rows.blames.end() && found->second.excess.extra > 0 &&
                              series.steps[step].Duration() > series.median;
    const Blame blame = is_explained ? found->second : Blame{};
    const ActivityPlace& place = blame.excess.place;
    Row row{step,
            by_rank_       ? NumberCell(rank)
            : is_explained ? NumberCell(blame.rank)
                           : Cell(),
            NumberCell(times.start),
            static_cast<uint64_t>(times.Duration()),
            mean(costs.gpu),
            mean(costs.idle),
            mean(costs.exposed),
            mean(costs.communication),
            mean(costs.wait),
            static_cast<uint64_t>(is_slow),
            Name(is_slow                 ? "slow"
                 : step < series.warm_up ? "warm-up"
                                         : "steady"),
            is_explained ? Cell(static_cast<uint64_t>(blame.excess.extra)) : Cell(),
            TextCell(place.name),
            place.has_stack ? TextCell(place.site) : Cell()};
    if (!by_rank_) std::rotate(&row[1], &row[2], &row[kExplanation]);
    if (with_stack_) row.push_back(TextCell(place.stack));
    return row;
  }

  static constexpr size_t kExplanation = 11;  // The column of extra_ns.

  const Job& job_;
  bool by_rank_, with_stack_;
  const StepTimes& steps_;
  const GpuCoverage& coverage_;
  const RankWaits& waits_;
  CommunicationKernels& kernels_;
  const StepExcesses& excesses_;

  const Trace* trace_ = nullptr;
  StepRows of_rank_;
  StepCosts outside_;  // Takes what is in no step.
  std::map<Rank, StepRows> rows_;
};

}  // namespace

extern constexpr ReportSpec kStepsReport{"steps", "Steps", GetReport<StepsReport>,
                                         ReportSpec::Shown::kOnPage};

}  // namespace gpuprof
