#include "viewer-export/reports/common/each_event.h"
#include "viewer-export/reports/common/range_report.h"

namespace gpuprof {
namespace {

struct Ranges : RangeTimes {
  static std::vector<Column> Columns() {
    return Stats::Columns({{"self_ns", Unit::kNanoseconds},
                           Column{"gpu_ns", Unit::kNanoseconds}.Expendable(1).HiddenIfBlank(),
                           Column{"gpu_span_ns", Unit::kNanoseconds}.Expendable(5).HiddenIfBlank(),
                           Column{"idle_ns", Unit::kNanoseconds}.Expendable(2).HiddenIfBlank(),
                           Column{"depth", Unit::kRate}.Expendable(4).HiddenIfBlank(),
                           Column{"open", Unit::kNumber}.HiddenIfBlank(),
                           Column{"p99_ns", Unit::kNanoseconds}.Expendable(8)});
  }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.insert(row.end(), {self, gpu_time, gpu_span, starvation.idle, MeanDepth(), open,
                           stats.Quantile(0.99)});
  }
};

class NvtxReport : public RangeReport<Ranges> {
 public:
  NvtxReport(Facts& facts, const RowOptions& options)
      : RangeReport(facts, options,
                    {Column{"domain", Unit::kText}.HiddenIfBlank(), {"name", Unit::kText}},
                    "total_ns"),
        raw_names_(options.raw_names) {}

  void OnRange(const Range& range) override {
    const Label& label = *range.annotation.label;
    const Name name = raw_names_ ? Name(range.annotation.RawName()) : label.name;
    Add(range, RowOf(label, {label.domain, name},
                     {.tid = range.tid, .time = range.start, .annotation = &range.annotation}));
  }

  void OnOperator(const TorchOperator& op) override {
    if (const auto block = op.AsRange()) OnRange(*block);
  }

  void AddTo(Verdict& verdict) const override {
    for (const auto& [key, row] : Values()) {
      verdict.AddCost(Verdict::Topic::kRanges, {"", key.own[1]}, row.self);
    }
  }

 private:
  std::vector<RangeTimes*> RowsOf(const Origin& origin, RunTime launched) override {
    std::vector<RangeTimes*> rows;
    for (const Label* label : RangesAround(origin)) {
      rows.push_back(
          &RowOf(*label, {label->domain, label->name}, {.tid = origin.tid, .time = launched}));
    }
    return rows;
  }

  bool raw_names_;
};

Report& GetNvtxReport(Facts& facts, const RowOptions& options) {
  return options.each ? ListEach(EventSort::kRanges, facts, options)
                      : facts.Get<NvtxReport>(options);
}

}  // namespace

extern constexpr ReportSpec kNvtxReport{"nvtx", "NVTX ranges", GetNvtxReport};

}  // namespace gpuprof
