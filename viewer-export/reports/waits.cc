// The `osrt` and `blocked` reports.
#include "viewer-export/derive/grouping.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {
namespace {

struct Waits {
  Stats stats;
  uint64_t total = 0;

  static std::vector<Column> Columns() { return Stats::Columns({}); }
  void Add(const Call& wait) {
    stats.Add(wait.end - wait.Start());
    total += wait.end - wait.Start();
  }
  void Merge(const Waits& other) {
    stats.Merge(other.stats);
    total += other.total;
  }
  uint64_t Weight() const { return total; }
  void AppendTo(Row& row, double percent) const { stats.AppendTo(row, percent); }
};

class OsrtReport : public GroupedReport<Waits> {
 public:
  explicit OsrtReport(const ReportOptions& options)
      : GroupedReport(options, {{"name", Unit::kText}}) {}

  void OnWait(const Call& wait) override {
    if (wait.label->api == format::Api::kOsRuntime)
      At({wait.label->name}, Subject::Of(wait)).Add(wait);
  }
};

ReportOptions WithoutSiteColumn(ReportOptions options) {
  options.by_site = false;
  return options;
}

class BlockedReport : public GroupedReport<Waits> {
 public:
  explicit BlockedReport(const ReportOptions& options)
      : GroupedReport(WithoutSiteColumn(options), {{"site", Unit::kCode}}) {}

  void OnWait(const Call& wait) override {
    if (wait.label->api != format::Api::kBlocked) return;
    const Subject subject = Subject::Of(wait);
    At({SiteOf(subject)}, subject).Add(wait);
  }
};

}  // namespace

std::unique_ptr<Report> MakeOsrtReport(const ReportOptions& options) {
  return std::make_unique<OsrtReport>(options);
}

std::unique_ptr<Report> MakeBlockedReport(const ReportOptions& options) {
  return std::make_unique<BlockedReport>(options);
}

}  // namespace gpuprof
