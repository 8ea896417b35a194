#include "viewer-export/derive/grouping.h"
#include "viewer-export/reports/common/stats.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

struct Kernels : Stats {
  uint64_t Weight() const { return Total(); }
};

class KernelsReport : public GroupedReport<Kernels> {
 public:
  explicit KernelsReport(const ReportOptions& options)
      : GroupedReport(options, {{"name", Unit::kCode}}) {}

  void OnOperation(const Operation& operation, const Call* launch) override {
    if (operation.kind != format::Kind::kKernel) return;
    At({names_.Of(operation)}, Subject::Of(operation, launch)).Add(operation.end - operation.start);
  }

  void End() override { names_ = {}; }

 private:
  OperationNames names_;
};

}  // namespace

std::unique_ptr<Report> MakeKernelsReport(const ReportOptions& options) {
  return std::make_unique<KernelsReport>(options);
}

}  // namespace gpuprof
