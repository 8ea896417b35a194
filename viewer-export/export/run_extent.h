#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "viewer-export/input/gprof/event_decoder.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

// From the run's time 0, by the clocks of the first trace's host, to the end of the last trace.
struct RunExtent {
  uint64_t start_on_monotonic_clock = 0;
  std::optional<int64_t> start_since_epoch;
  int64_t duration = 0;
};

inline RunExtent ExtentOf(std::span<const TraceFile> traces) {
  if (traces.empty()) return {};
  const TraceFile& first = traces.front();
  RunExtent extent{-first.to_run_time};
  if (first.process.wall_offset != 0) {
    extent.start_since_epoch = extent.start_on_monotonic_clock + first.process.wall_offset;
  }
  for (const TraceFile& trace : traces) {
    extent.duration = std::max(extent.duration, RunTime(trace.alive_at, trace.to_run_time));
  }
  return extent;
}

}  // namespace gpuprof
