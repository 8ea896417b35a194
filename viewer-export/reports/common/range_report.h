// What the `nvtx` and `ops` reports share.
#pragma once

#include "viewer-export/derive/range_names.h"
#include "viewer-export/derive/range_starvation.h"
#include "viewer-export/derive/range_work.h"
#include "viewer-export/reports/common/grouped_report.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {

struct RangeTimes {
  Stats stats;
  uint64_t self = 0;
  uint64_t open = 0;
  uint64_t gpu_time = 0;
  uint64_t gpu_span = 0;  // For each range, from its first operation's start to its last one's end.
  Starvation starvation;

  void Merge(const RangeTimes& other) {
    stats.Merge(other.stats);
    self += other.self;
    open += other.open;
    gpu_time += other.gpu_time;
    gpu_span += other.gpu_span;
    starvation.Merge(other.starvation);
  }
  void Serialise(Archive& archive) { archive.Members(*this); }
  uint64_t Weight() const { return self; }
  double MeanDepth() const { return starvation.MeanDepth(stats.Count()); }
};

// `Value` derives from RangeTimes.
template <typename Value>
class RangeReport : public GroupedReport<Value> {
 public:
  // The last of `own_columns` is the name.
  RangeReport(Facts& facts, const RowOptions& options, const std::vector<Column>& own_columns,
              std::string_view sort_column)
      : GroupedReport<Value>(facts, options, own_columns, sort_column),
        name_column_(own_columns.size() - 1),
        grouping_(facts.Get<Grouping>(options)),
        names_(options.raw_names ? nullptr : &facts.Get<RangeNames>()),
        work_(facts),
        starvation_(facts) {}

  void Begin(const TraceContext& context) override { starvation_.Begin(context); }

  void OnOperation(const Operation& operation, const Call* launch) override {
    if (operation.origin == nullptr) return;
    const RunTime launched = launch != nullptr ? launch->Start() : operation.start;
    const auto [found, is_new] =
        capturing_rows_.try_emplace({operation.origin, grouping_.StepAt(launched)});
    if (is_new) found->second = RowsOf(*operation.origin, launched);
    for (RangeTimes* row : found->second) row->gpu_time += operation.end - operation.start;
  }

  void End() override {
    work_.Finish([](RangeTimes* row, const GpuWork& work) {
      row->gpu_time += work.time;
      row->gpu_span += work.Span();
    });
    capturing_rows_.clear();
    starvation_.Finish(
        [](RangeTimes* row, const Starvation& part) { row->starvation.Merge(part); });
    while (!numbered_.empty()) {
      auto row = numbered_.extract(numbered_.begin());
      Name& name = row.key().own[name_column_];
      name = names_->Of(name);
      this->At(row.key()).Merge(row.mapped());
    }
  }

 protected:
  // Those of the ranges in which a graph's node was captured. They get the time of its replays,
  // even if they have no instance in what is read.
  virtual std::vector<RangeTimes*> RowsOf(const Origin& origin, RunTime launched) = 0;

  // Whether a number in a name is a counter shows only at the end, so such rows wait until then.
  Value& RowOf(const Label& label, OwnKey own, const Subject& subject) {
    const bool waits =
        names_ != nullptr && label.scope != format::Scope::kOperator && names_->MayBeGrouped(label);
    return waits ? numbered_[grouping_.KeyOf(own, subject)] : this->At(own, subject);
  }

  void Add(const Range& range, RangeTimes& row) {
    row.stats.Add(range.Duration());
    row.self += range.self;
    row.open += range.open;
    work_.Add(range, &row);
    starvation_.Add(range, &row);
  }

 private:
  size_t name_column_;
  Grouping& grouping_;
  RangeNames* names_;  // Null if names are to stay as they are.
  RangeWork<RangeTimes*> work_;
  RangeStarvation<RangeTimes*> starvation_;
  std::unordered_map<RowKey, Value, RowKey::Hash> numbered_;
  // By origin and step.
  std::map<std::pair<const Origin*, uint64_t>, std::vector<RangeTimes*>> capturing_rows_;
};

}  // namespace gpuprof
