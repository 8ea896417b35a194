#include "viewer-export/reports/common/grouped_report.h"
#include "viewer-export/reports/common/stats.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

struct Launches {
  Stats stats;
  uint64_t waits = 0;
  uint64_t total_wait = 0;
  uint64_t longest_wait = 0;

  static std::vector<Column> Columns() {
    return Stats::Columns({Column{"latency_mean_ns", Unit::kNanoseconds}.Expendable(3),
                           Column{"latency_max_ns", Unit::kNanoseconds}.Expendable(5)});
  }
  void AddWaits(uint64_t count, uint64_t total, uint64_t longest) {
    waits += count;
    total_wait += total;
    longest_wait = std::max(longest_wait, longest);
  }
  void Merge(const Launches& other) {
    stats.Merge(other.stats);
    AddWaits(other.waits, other.total_wait, other.longest_wait);
  }
  uint64_t Weight() const { return stats.Total(); }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.insert(row.end(), {Mean(total_wait, waits), longest_wait});
  }
};

class LaunchesReport : public GroupedReport<Launches> {
 public:
  LaunchesReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options.WithoutSite(),
                      {{"site", Unit::kSite}, {"name", Unit::kCode}}) {}

  void OnOperation(const Operation& operation, const Call* launch) override {
    const Subject subject = Subject::Of(operation, launch);
    Launches& row = At({SiteOf(subject), names_.Of(operation)}, subject);
    row.stats.Add(operation.end - operation.start);
    // An operation that starts during its call, as a synchronous copy does, has no latency.
    if (launch != nullptr && operation.start >= launch->end) {
      row.AddWaits(1, operation.start - launch->end, operation.start - launch->end);
    }
  }

  void End() override { names_ = {}; }

 private:
  OperationNames names_;
};

}  // namespace

extern constexpr ReportSpec kLaunchesReport{"launches", "GPU time by launch site",
                                            GetReport<LaunchesReport>};

}  // namespace gpuprof
