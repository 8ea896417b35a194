#include "viewer-export/analysis/grouping.h"
#include "viewer-export/analysis/range_work.h"
#include "viewer-export/analysis/stats.h"

namespace gpuprof {
namespace {

struct Ranges {
  Stats stats;
  uint64_t self = 0;
  GpuTotals gpu;
  uint64_t open = 0;

  static std::vector<Column> Columns() {
    return Stats::Columns({{"self_ns", Unit::kNanoseconds},
                           {"gpu_ns", Unit::kNanoseconds, 1, true},
                           {"gpu_span_ns", Unit::kNanoseconds, 5, true},
                           {"open", Unit::kNumber, 0, true}});
  }
  void Merge(const Ranges& other) {
    stats.Merge(other.stats);
    self += other.self;
    gpu.time += other.gpu.time;
    gpu.span += other.gpu.span;
    open += other.open;
  }
  uint64_t Weight() const { return self; }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.insert(row.end(), {self, gpu.time, gpu.span, open});
  }
};

class NvtxReport : public GroupedReport<Ranges> {
 public:
  explicit NvtxReport(const ReportOptions& options)
      : GroupedReport(options, {{"domain", Unit::kText, 0, true}, {"name", Unit::kText}}),
        raw_names_(options.raw_names) {}

  void OnRange(const Range& range) override {
    const Label& label = *range.annotation.label;
    const Name name = raw_names_ ? Name(range.annotation.RawName()) : label.name;
    Ranges& row = At({label.domain, name}, {.tid = range.tid});
    row.stats.Add(range.end - range.start);
    row.self += range.self;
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
  bool raw_names_;
  RangeWork work_;
};

}  // namespace

std::unique_ptr<Report> MakeNvtxReport(const ReportOptions& options) {
  return std::make_unique<NvtxReport>(options);
}

}  // namespace gpuprof
