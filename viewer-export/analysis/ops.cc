#include "viewer-export/analysis/grouping.h"
#include "viewer-export/analysis/range_work.h"
#include "viewer-export/analysis/stats.h"

namespace gpuprof {
namespace {

struct Operators {
  Stats stats;
  uint64_t self = 0;
  GpuTotals gpu;
  uint64_t allocated = 0;
  uint64_t open = 0;

  static std::vector<Column> Columns() {
    return Stats::Columns({{"self_ns", Unit::kNanoseconds},
                           {"gpu_ns", Unit::kNanoseconds, 1, true},
                           {"alloc_bytes", Unit::kBytes, 1, true},
                           {"open", Unit::kNumber, 0, true}});
  }
  void Merge(const Operators& other) {
    stats.Merge(other.stats);
    self += other.self;
    gpu.time += other.gpu.time;
    allocated += other.allocated;
    open += other.open;
  }
  uint64_t Weight() const { return self; }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.insert(row.end(), {self, gpu.time, allocated, open});
  }
};

class OpsReport : public GroupedReport<Operators> {
 public:
  explicit OpsReport(const ReportOptions& options)
      : GroupedReport(options, {{"name", Unit::kText}}) {}

  void OnOperator(const TorchOperator& op) override {
    const Range& range = op.range;
    const Label& label = *range.annotation.label;
    Operators& row = At({label.name},
                        {.tid = range.tid, .sampled_stack = op.stack, .shape = label.input_shapes});
    row.stats.Add(range.end - range.start);
    row.self += range.self;
    row.allocated += op.allocated;
    row.open += range.open;
    work_.AddRange(range, row.gpu);
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    if (launch != nullptr) work_.AddOperation(operation, *launch);
  }

  void End() override {
    work_.Finish();
    work_ = {};
  }

 private:
  RangeWork work_;
};

}  // namespace

std::unique_ptr<Report> MakeOpsReport(const ReportOptions& options) {
  return std::make_unique<OpsReport>(options);
}

}  // namespace gpuprof
