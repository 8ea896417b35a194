#include "viewer-export/reports/common/range_report.h"

namespace gpuprof {
namespace {

struct Operators : RangeTimes {
  uint64_t allocated = 0;

  static std::vector<Column> Columns() {
    return Stats::Columns({{"self_ns", Unit::kNanoseconds},
                           {"gpu_ns", Unit::kNanoseconds, 1, true},
                           {"idle_ns", Unit::kNanoseconds, 2, true},
                           {"depth", Unit::kRate, 4, true},
                           {"alloc_bytes", Unit::kBytes, 1, true},
                           {"open", Unit::kNumber, 0, true}});
  }
  void Merge(const Operators& other) {
    RangeTimes::Merge(other);
    allocated += other.allocated;
  }
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): Archive picks it by type.
  void Carry(Archive& archive) {
    RangeTimes::Carry(archive);
    archive(allocated);
  }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.insert(row.end(), {self, gpu.time, starvation.idle, MeanDepth(), allocated, open});
  }
};

class OpsReport : public RangeReport<Operators> {
 public:
  explicit OpsReport(const ReportOptions& options)
      : RangeReport(options, {{"name", Unit::kText}}) {}

  void OnOperator(const TorchOperator& op) override {
    Operators& row = RowOf(*op.range.annotation.label, op.range.tid, op.stack);
    Add(op.range, row);
    row.allocated += op.allocated;
  }

 private:
  Operators& RowOf(const Label& label, uint32_t tid, StackId stack) {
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

std::unique_ptr<Report> MakeOpsReport(const ReportOptions& options) {
  return std::make_unique<OpsReport>(options);
}

}  // namespace gpuprof
