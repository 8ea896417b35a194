#include "viewer-export/reports/common/report.h"

// In the order in which they are shown. Each is defined beside its report.
#define GPUPROF_REPORTS(X) \
  X(kPathReport)           \
  X(kTailReport)           \
  X(kStepsReport)          \
  X(kGpuReport)            \
  X(kIdleReport)           \
  X(kQueueReport)          \
  X(kKernelsReport)        \
  X(kMemcpyReport)         \
  X(kApiReport)            \
  X(kNvtxReport)           \
  X(kTreeReport)           \
  X(kOpsReport)            \
  X(kWallReport)           \
  X(kLibrariesReport)      \
  X(kCpuReport)            \
  X(kLaunchesReport)       \
  X(kMpiReport)            \
  X(kRanksReport)          \
  X(kEfficiencyReport)     \
  X(kLastReport)           \
  X(kOsrtReport)           \
  X(kBlockedReport)        \
  X(kMemoryReport)         \
  X(kAdviceReport)

namespace gpuprof {

#define DECLARE(name) extern const ReportSpec name;
GPUPROF_REPORTS(DECLARE)

std::span<const ReportSpec* const> AllReports() {
#define ADDRESS(name) &(name),
  static constexpr const ReportSpec* kReports[] = {GPUPROF_REPORTS(ADDRESS)};
  return kReports;
}

}  // namespace gpuprof
