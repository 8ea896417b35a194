// The `osrt` and `blocked` reports.
#include "viewer-export/reports/common/grouped_report.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {
namespace {

struct Waits : Stats {
  uint64_t Weight() const { return Total(); }
};

class OsrtReport : public GroupedReport<Waits> {
 public:
  OsrtReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options, {{"name", Unit::kText}}) {}

  void OnWait(const Call& wait) override {
    if (wait.label->api == format::Api::kOsRuntime)
      At({wait.label->name}, Subject::Of(wait)).Add(wait.end - wait.Start());
  }
};

class BlockedReport : public GroupedReport<Waits> {
 public:
  BlockedReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options.WithoutSite(), {{"site", Unit::kSite}}) {}

  void OnWait(const Call& wait) override {
    if (wait.label->api != format::Api::kBlocked) return;
    const Subject subject = Subject::Of(wait);
    At({SiteOf(subject)}, subject).Add(wait.end - wait.Start());
  }
};

}  // namespace

extern constexpr ReportSpec kOsrtReport{"osrt", "Blocking OS calls", GetReport<OsrtReport>};

extern constexpr ReportSpec kBlockedReport{"blocked", "Blocked threads by site",
                                           GetReport<BlockedReport>};

}  // namespace gpuprof
