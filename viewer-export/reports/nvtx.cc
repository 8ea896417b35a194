#include "viewer-export/reports/common/range_report.h"

namespace gpuprof {
namespace {

struct Ranges : RangeTimes {
  static std::vector<Column> Columns() {
    return Stats::Columns({{"self_ns", Unit::kNanoseconds},
                           {"gpu_ns", Unit::kNanoseconds, 1, true},
                           {"gpu_span_ns", Unit::kNanoseconds, 5, true},
                           {"idle_ns", Unit::kNanoseconds, 2, true},
                           {"depth", Unit::kRate, 4, true},
                           {"open", Unit::kNumber, 0, true}});
  }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.insert(row.end(), {self, gpu.time, gpu.span, starvation.idle, MeanDepth(), open});
  }
};

class NvtxReport : public RangeReport<Ranges> {
 public:
  explicit NvtxReport(const ReportOptions& options)
      : RangeReport(options, {{"domain", Unit::kText, 0, true}, {"name", Unit::kText}}),
        raw_names_(options.raw_names) {}

  void OnRange(const Range& range) override {
    const Label& label = *range.annotation.label;
    const Name name = raw_names_ ? Name(range.annotation.RawName()) : label.name;
    Add(range, At({label.domain, name}, {.tid = range.tid}));
  }

 private:
  std::vector<RangeTimes*> RowsOf(const Origin& origin) override {
    std::vector<RangeTimes*> rows;
    rows.reserve(origin.ranges.size());
    for (const auto& [label, stack] : origin.ranges) {
      rows.push_back(&At({label->domain, label->name}, {.tid = origin.tid}));
    }
    return rows;
  }

  bool raw_names_;
};

}  // namespace

std::unique_ptr<Report> MakeNvtxReport(const ReportOptions& options) {
  return std::make_unique<NvtxReport>(options);
}

}  // namespace gpuprof
