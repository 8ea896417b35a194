#include "viewer-export/reports/common/each_event.h"
#include "viewer-export/reports/common/grouped_report.h"
#include "viewer-export/reports/common/stats.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

struct Kernels : Stats {
  uint64_t Weight() const { return Total(); }
};

class KernelsReport : public GroupedReport<Kernels> {
 public:
  KernelsReport(Facts& facts, const RowOptions& options)
      : GroupedReport(facts, options, {{"name", Unit::kCode}}) {}

  void OnOperation(const Operation& operation, const Call* launch) override {
    if (operation.kind != format::Kind::kKernel) return;
    At({names_.Of(operation)}, Subject::Of(operation, launch)).Add(operation.end - operation.start);
  }

  void AddTo(Verdict& verdict) const override {
    for (const auto& [key, row] : Values()) {
      verdict.AddCost(Verdict::Topic::kGpu, {"kernel", key.own[0], true}, row.Total());
    }
  }

  void End() override { names_ = {}; }

 private:
  OperationNames names_;
};

Report& GetKernelsReport(Facts& facts, const RowOptions& options) {
  return options.each ? ListEach(EventSort::kKernels, facts, options)
                      : facts.Get<KernelsReport>(options);
}

}  // namespace

extern constexpr ReportSpec kKernelsReport{"kernels", "GPU kernels", GetKernelsReport};

}  // namespace gpuprof
