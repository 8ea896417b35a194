#include "viewer-export/reports/empty_reports.h"

#include <fmt/core.h>

namespace gpuprof {
namespace {

struct EmptyReason {
  std::string_view reports;  // Each between spaces.
  std::string_view torch, nsight;
};

// For our own recordings, where a report needs something of the user.
constexpr std::pair<std::string_view, std::string_view> kOwnReasons[] = {
    {" nvtx tree ",
     "the program has no NVTX ranges here; record_function blocks are recorded with --trace "
     "+torch"},
    {" ops ", "no operators of PyTorch's were recorded here; they need --trace +torch"},
};

constexpr EmptyReason kEmptyReasons[] = {
    {" kernels launches gpu idle queue api ",
     "recorded without GPU activity, or there was none; use activities=[ProfilerActivity.CPU, "
     "ProfilerActivity.CUDA]",
     "recorded without GPU activity, or there was none; use nsys profile --trace=cuda"},
    {" memcpy ", "there were no copies, or it was recorded without ProfilerActivity.CUDA",
     "there were no copies, or it was recorded without nsys profile --trace=cuda"},
    {" nvtx tree ", "recorded without annotations; use torch.profiler.record_function",
     "recorded without NVTX ranges; use nsys profile --trace=nvtx"},
    {" ops ", "recorded without operators; use ProfilerActivity.CPU",
     "Nsight Systems records operators as NVTX ranges; use nsys profile --pytorch=autograd-nvtx, "
     "and --report nvtx"},
    {" memory ", "recorded without allocations; use profile_memory=True",
     "recorded without allocations; use nsys profile --cuda-memory-usage=true"},
    {" cpu ",
     "torch.profiler takes no CPU samples; use `gpuprof record`, or with_stack=True and --report "
     "ops --by site",
     "recorded without stacks; use nsys profile --sample=process-tree"},
    {" wall blocked ", "torch.profiler records neither samples nor waits; use `gpuprof record`",
     "recorded without samples or OS calls; use nsys profile --sample=process-tree --trace=osrt"},
    {" osrt ", "torch.profiler records no OS calls; use `gpuprof record`",
     "recorded without OS calls; use nsys profile --trace=osrt"},
    {" mpi ", "it has no collectives of NCCL or Gloo; those of NCCL need ProfilerActivity.CUDA",
     "recorded without MPI calls or kernels of NCCL's; use nsys profile --trace=mpi,cuda,nvtx"},
};

}  // namespace

std::string WhyEmpty(std::string_view report, Traces traces) {
  using enum format::Importer;
  const format::Importer importer = traces.front().process.importer;
  if (importer == kChromeExport && report == "cpu") {
    return "cpu has no rows: a Chrome export has no samples; read the trace or its SQLite export";
  }
  if (report == "tail") {
    return "tail has no rows: no request is slow, or no range marks one; put an NVTX range around "
           "each request, and give --range its name as `nvtx` shows it";
  }
  if (report == "steps") {
    return "steps has no rows: no range and no pattern of calls repeats here; put an NVTX range or "
           "a record_function block around the step, or name one with --step";
  }
  for (const auto& [reports, reason] : kOwnReasons) {
    if (importer != kNone || reports.find(fmt::format(" {} ", report)) == reports.npos) continue;
    return fmt::format("{} has no rows: {}", report, reason);
  }
  if (importer != kKineto && importer != kNsight) return "";
  for (const EmptyReason& reason : kEmptyReasons) {
    if (reason.reports.find(fmt::format(" {} ", report)) == reason.reports.npos) continue;
    return fmt::format("{} has no rows: {}", report,
                       importer == kKineto ? reason.torch : reason.nsight);
  }
  return "";
}

}  // namespace gpuprof
