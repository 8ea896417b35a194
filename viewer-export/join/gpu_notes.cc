#include "viewer-export/join/gpu_notes.h"

#include <fmt/core.h>

namespace gpuprof {
namespace {

// Of 1, 2, 5, 10, 20 and so on, so that many ranks share a few notes.
int64_t MicrosecondsAbove(int64_t nanoseconds) {
  for (int64_t decade = 1;; decade *= 10) {
    for (const int64_t step : {1, 2, 5}) {
      if (step * decade > (nanoseconds - 1) / 1000) return step * decade;
    }
  }
}

}  // namespace

void ExplainGpuWork(LaunchJoin::Oddities launches, GraphJoin::Losses graphs, uint32_t rank,
                    Notes& notes) {
  notes.Count("launches not reported by the GPU (unfinished when recording ended, or lost)",
              launches.unreported, rank);
  notes.Count(fmt::format("GPU operations that seem to start before their launch, by at most {} us "
                          "(CUPTI's fit of the GPU's clock is off by that much; durations are not)",
                          MicrosecondsAbove(launches.earliest)),
              launches.early, rank);
  notes.Count(
      "operations in graphs charged to their launch, since their capture is not in the trace",
      graphs.without_origin, rank);
  notes.Count(
      "NCCL calls in graphs left out of `mpi` and `ranks` for having no known kernel (under "
      "GPROF_GRAPHS=whole, unreported, on another thread, or one of several)",
      graphs.untimed, rank);
  notes.Count(
      "NCCL calls in graphs not matched with other ranks, since another call of their replay has "
      "no "
      "known kernel",
      graphs.unnumbered, rank);
}

}  // namespace gpuprof
