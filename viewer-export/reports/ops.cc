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
    Operators& row = RowOf(*op.range.annotation.label, op.range.tid, op.stack);
    Add(op.range, row);
    row.allocated += op.allocated;
  }

  void AddTo(Verdict& verdict) const override {
    for (const auto& [key, row] : Values()) {
      verdict.AddCost(Verdict::Topic::kOperators, {"", key.own[0]}, row.self);
    }
  }

 private:
  Operators& RowOf(const Label& label, Tid tid, StackId stack) {
    return At({label.name}, {.tid = tid, .sampled_stack = stack, .shape = label.input_shapes});
  }

  std::vector<RangeTimes*> RowsOf(const Origin& origin) override {
    std::vector<RangeTimes*> rows;
    rows.reserve(origin.operators.size());
    for (const auto& [label, stack] : origin.operators) {
      rows.push_back(&RowOf(*label, origin.tid, stack));
    }
    return rows;
  }
};

}  // namespace

extern constexpr ReportSpec kOpsReport{"ops", "PyTorch operators", GetReport<OpsReport>};

}  // namespace gpuprof
