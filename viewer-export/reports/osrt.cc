#include "viewer-export/reports/common/grouped_report.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {
namespace {

struct OsCalls : Stats {
  uint64_t Weight() const { return Total(); }
};

class OsrtReport : public GroupedReport<OsCalls> {
 public:
  OsrtReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options, {{"name", Unit::kText}}) {}

  void OnWait(const Wait& wait) override {
    if (wait.label->api == format::Api::kOsRuntime)
      At({wait.label->name}, Subject::Of(wait)).Add(wait.end - wait.Start());
  }
};

}  // namespace

extern constexpr ReportSpec kOsrtReport{"osrt", "Blocking OS calls", GetReport<OsrtReport>};

}  // namespace gpuprof
