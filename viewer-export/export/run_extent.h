#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "viewer-export/model/trace.h"

namespace gpuprof {

// From the run's time 0, by the clocks of the first trace's host, to the end of the last trace.
struct RunExtent {
  HostTime start_on_monotonic_clock{};
  std::optional<int64_t> start_since_epoch;
  int64_t duration = 0;
};

inline RunExtent ExtentOf(Traces traces) {
  if (traces.empty()) return {};
  const Trace& first = traces.front();
  RunExtent extent{first.clock.run_start};
  if (first.process.wall_offset != 0) {
    extent.start_since_epoch = first.process.OnWallClock(first.clock.run_start);
  }
  for (const Trace& trace : traces) {
    extent.duration = std::max(extent.duration, Raw(trace.clock.ToRun(trace.alive_at)));
  }
  return extent;
}

}  // namespace gpuprof
