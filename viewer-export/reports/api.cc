#include "viewer-export/reports/common/grouped_report.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {
namespace {

struct Calls {
  Stats stats;
  uint64_t self = 0;
  uint64_t open = 0;

  static std::vector<Column> Columns() {
    return Stats::Columns({Column{"open", Unit::kNumber}.HiddenIfBlank()});
  }
  void Merge(const Calls& other) {
    stats.Merge(other.stats);
    self += other.self;
    open += other.open;
  }
  uint64_t Weight() const { return self; }
  void AppendTo(Row& row, double percent) const {
    stats.AppendTo(row, percent);
    row.emplace_back(open);
  }
};

class ApiReport : public GroupedReport<Calls> {
 public:
  ApiReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options, {{"name", Unit::kText}}) {}

  void OnCall(const Call& call) override {
    Calls& row = At({call.label->name}, Subject::Of(call));
    row.stats.Add(call.end - call.Start());
    row.self += call.self;
    row.open += call.open;
  }

  void OnQueries(const Polls& queries) override {
    Calls& row = At({queries.call.label->name}, Subject::Of(queries.call));
    const uint64_t before = row.stats.Total();
    row.stats.AddSummed(queries.count, queries.total, queries.shortest, queries.longest);
    row.self += row.stats.Total() - before;
  }
};

}  // namespace

extern constexpr ReportSpec kApiReport{"api", "CUDA calls", GetReport<ApiReport>};

}  // namespace gpuprof
