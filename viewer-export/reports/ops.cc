#include "viewer-export/reports/common/each_event.h"
#include "viewer-export/reports/common/range_report.h"

namespace gpuprof {
namespace {

struct Operators : RangeTimes {
  uint64_t allocated = 0;

  static std::vector<Column> Columns() {
    return Stats::Columns({{"self_ns", Unit::kNanoseconds},
                           Column{"gpu_ns", Unit::kNanoseconds}.Expendable(1).HiddenIfBlank(),
                           Column{"idle_ns", Unit::kNanoseconds}.Expendable(2).HiddenIfBlank(),
                           Column{"depth", Unit::kRate}.Expendable(4).HiddenIfBlank(),
                           Column{"alloc_bytes", Unit::kBytes}.Expendable(1).HiddenIfBlank(),
                           Column{"open", Unit::kNumber}.HiddenIfBlank()});
  }
  void Merge(const Operators& other) {
    RangeTimes::Merge(other);
    allocated += other.allocated;
  }
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): Archive picks it by type.
  void Serialise(Archive& archive) {
    RangeTimes::Serialise(archive);
    archive(allocated);
  }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.insert(row.end(), {self, gpu_time, starvation.idle, MeanDepth(), allocated, open});
  }
};

class OpsReport : public RangeReport<Operators> {
 public:
  OpsReport(Facts& facts, const RowOptions& options)
      : RangeReport(facts, options, {{"name", Unit::kText}}, "self_ns") {}

  void OnOperator(const TorchOperator& op) override {
    Operators& row =
        RowOfOperator(*op.range.annotation.label, op.range.tid, op.stack, op.range.start);
    Add(op.range, row);
    row.allocated += op.allocated;
  }

  void AddTo(Verdict& verdict) const override {
    for (const auto& [key, row] : Values()) {
      verdict.AddCost(Verdict::Topic::kOperators, {"", key.own[0]}, row.self);
    }
  }

 private:
  Operators& RowOfOperator(const Label& label, Tid tid, StackId stack, RunTime time) {
    return RowOf(label, {label.name},
                 {.tid = tid, .sampled_stack = stack, .shape = label.input_shapes, .time = time});
  }

  std::vector<RangeTimes*> RowsOf(const Origin& origin, RunTime launched) override {
    std::vector<RangeTimes*> rows;
    rows.reserve(origin.operators.size());
    for (const auto& [label, stack] : origin.operators) {
      rows.push_back(&RowOfOperator(*label, origin.tid, stack, launched));
    }
    return rows;
  }
};

Report& GetOpsReport(Facts& facts, const RowOptions& options) {
  return options.each ? ListEach(EventSort::kOperators, facts, options)
                      : facts.Get<OpsReport>(options);
}

}  // namespace

extern constexpr ReportSpec kOpsReport{"ops", "PyTorch operators", GetOpsReport};

}  // namespace gpuprof
