#include "viewer-export/analysis/report.h"

namespace gpuprof {

// Each is defined in the file named after its report.
using MakeReport = std::unique_ptr<Report>(const ReportOptions&);
MakeReport MakeKernelsReport, MakeMemcpyReport, MakeApiReport, MakeNvtxReport, MakeCpuReport,
    MakeLaunchesReport, MakeOpsReport, MakeOsrtReport, MakeBlockedReport;

std::span<const ReportSpec> AllReports() {
  static constexpr ReportSpec kReports[] = {
      {"kernels", "GPU kernels", "total_ns", MakeKernelsReport},
      {"memcpy", "GPU copies and memsets", "total_ns", MakeMemcpyReport},
      {"api", "CUDA calls", "total_ns", MakeApiReport},
      {"nvtx", "NVTX ranges", "total_ns", MakeNvtxReport},
      {"ops", "PyTorch operators", "self_ns", MakeOpsReport},
      {"cpu", "CPU time by function", "self_ns", MakeCpuReport},
      {"launches", "GPU time by launch site", "total_ns", MakeLaunchesReport},
      {"osrt", "Blocking OS calls", "total_ns", MakeOsrtReport},
      {"blocked", "Blocked threads by site", "total_ns", MakeBlockedReport},
  };
  return kReports;
}

}  // namespace gpuprof
