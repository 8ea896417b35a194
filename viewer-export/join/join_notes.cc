#include "viewer-export/join/join_notes.h"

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

using enum NoteKind;

void Explain(Pairing::Unpaired unpaired, Rank rank, Notes& notes) {
  notes.Count(kEndsWithoutBegin,
              "range or call ends left out for having no begin (unbalanced, or begun before "
              "recording, a fork or lost events)",
              unpaired.ends, rank);
  notes.Count(kBeginsAbandoned, "ranges or calls left out because lost events may hold their ends",
              unpaired.abandoned, rank);
  notes.Count(
      kBeginsAbandoned,
      fmt::format("ranges or calls left out because over {} were open at once", Pairing::kMaxOpen),
      unpaired.over_limit, rank);
  notes.Count(kRangesUncut,
              fmt::format("ranges counted once rather than once for each capture, because over {} "
                          "were open across the average capture (their total time is right; look "
                          "for ranges that are never ended)",
                          RangeCutter::kCutsPerCapture),
              unpaired.uncut, rank);
  notes.Count(kGraphCaptureMissing,
              fmt::format("graph nodes and launches whose time goes only to the innermost {} of "
                          "the ranges around them (look for ranges that are never ended)",
                          Pairing::kMaxOrigin),
              unpaired.origins_cut, rank);
}

void Explain(AllocationJoin::Unmatched unmatched, Rank rank, Notes& notes) {
  notes.Count(kAllocationsUnmatched,
              "frees left out for having no allocation (made before recording, by another process "
              "or in lost events), whose memory is in no peak",
              unmatched.unknown_frees, rank);
  notes.Count(kAllocationsUnmatched,
              "allocations with no free, taken to end when their address was given out again",
              unmatched.missing_frees, rank);
  notes.Count(kAllocationsUnmatched,
              "CUDA arrays counted as 0 bytes because their format does not tell their size",
              unmatched.unknown_sizes, rank);
}

void Explain(NcclJoin::Losses losses, Rank rank, Notes& notes) {
  notes.Count(kNcclUntimed,
              "NCCL calls left out of `mpi` and `ranks` for having no known kernel (unreported, "
              "on another thread, or one of several)",
              losses.untimed, rank);
}

void Explain(LaunchJoin::Oddities launches, Rank rank, Notes& notes) {
  notes.Count(kLaunchesUnreported,
              "launches not reported by the GPU (unfinished when recording ended, or lost)",
              launches.unreported, rank);
  notes.Count(kGpuClockOff,
              fmt::format("GPU operations that seem to start before their launch, by at most {} us "
                          "(CUPTI's fit of the GPU's clock is off by that much; durations are not)",
                          MicrosecondsAbove(launches.earliest)),
              launches.early, rank);
}

void Explain(GraphJoin::Losses graphs, Rank rank, Notes& notes) {
  notes.Count(
      kGraphCaptureMissing,
      "operations in graphs charged to their launch, since their capture is not in the trace",
      graphs.without_origin, rank);
  notes.Count(kNcclUntimed,
              "NCCL calls in graphs left out of `mpi` and `ranks` for having no known kernel "
              "(under GPROF_GRAPHS=whole, unreported, on another thread, or one of several)",
              graphs.untimed, rank);
  notes.Count(kTransfersUnmatched,
              "NCCL calls in graphs not matched with other ranks, since another call of their "
              "replay has no known kernel",
              graphs.unnumbered, rank);
}

}  // namespace gpuprof
