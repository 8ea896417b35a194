#include "viewer-export/reports/common/report.h"

namespace gpuprof {

// Each is defined in the file named after its report.
using MakeReport = std::unique_ptr<Report>(const ReportOptions&);
MakeReport MakeKernelsReport, MakeMemcpyReport, MakeApiReport, MakeNvtxReport, MakeCpuReport,
    MakeLaunchesReport, MakeOpsReport, MakeOsrtReport, MakeBlockedReport, MakeGpuReport,
    MakeIdleReport, MakeQueueReport, MakeTreeReport, MakeMemoryReport, MakeAdviceReport,
    MakeMpiReport, MakeRanksReport, MakeLastReport;

std::span<const ReportSpec> AllReports() {
  static constexpr ReportSpec kReports[] = {
      {"gpu", "GPU activity", "", MakeGpuReport, true, false, true},
      {"idle", "Why the GPU was idle", "idle_ns", MakeIdleReport, true, false, true},
      {"queue", "Launch queue depth", "", MakeQueueReport, false},
      {"kernels", "GPU kernels", "total_ns", MakeKernelsReport},
      {"memcpy", "GPU copies and memsets", "total_ns", MakeMemcpyReport},
      {"api", "CUDA calls", "total_ns", MakeApiReport},
      {"nvtx", "NVTX ranges", "total_ns", MakeNvtxReport},
      {"tree", "Nested ranges", "", MakeTreeReport, false},
      {"ops", "PyTorch operators", "self_ns", MakeOpsReport},
      {"cpu", "CPU time by function", "self_ns", MakeCpuReport},
      {"launches", "GPU time by launch site", "total_ns", MakeLaunchesReport},
      {"mpi", "MPI and NCCL calls", "total_ns", MakeMpiReport, true, true},
      {"ranks", "Ranks", "root_wait_ns", MakeRanksReport, true, true},
      {"last", "What each thread was in last", "", MakeLastReport, false},
      {"osrt", "Blocking OS calls", "total_ns", MakeOsrtReport},
      {"blocked", "Blocked threads by site", "total_ns", MakeBlockedReport},
      {"memory", "Memory by allocating site", "peak_bytes", MakeMemoryReport, true, false, true},
      {"advice", "Advice", "cost_ns", MakeAdviceReport, true, true, true},
  };
  return kReports;
}

}  // namespace gpuprof
