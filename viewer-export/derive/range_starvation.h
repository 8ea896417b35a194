#pragma once

#include <cstdint>

#include "viewer-export/derive/gpu_lanes.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {

// How well the GPU was fed during some ranges.
struct Starvation {
  uint64_t idle = 0;    // The GPU's idle time that they overlap.
  uint64_t queued = 0;  // The depths of the launch queue as they began, summed.

  void Merge(const Starvation& other) {
    idle += other.idle;
    queued += other.queued;
  }
  double MeanDepth(uint64_t ranges) const { return ranges == 0 ? 0 : 1.0 * queued / ranges; }
};

// Finds that for each range of one trace, over all its devices and streams, in bounded memory.
class RangeStarvation {
 public:
  void Begin(const TraceContext& trace) { has_gpu_work_ = trace.HasGpuWork(); }
  // End adds to `totals`.
  void AddRange(const Range& range, Starvation& totals);
  void AddOperation(const Operation& operation, const Call* launch);
  void AddUnreported(const Call& launch) { unreported_.Add(launch); }
  void End();

 private:
  // Where times are equal, a range sees what the GPU did at its first instant.
  enum class Step : uint8_t { kQueued, kStarted, kIdleBegins, kIdleEnds, kRangeBegins, kRangeEnds };
  struct Edge {
    int64_t time;
    Step step;
    Starvation* totals;

    bool operator<(const Edge& other) const {
      return time != other.time ? time < other.time : step < other.step;
    }
  };

  bool has_gpu_work_ = false, has_ranges_ = false;
  UnreportedWork unreported_;
  std::optional<int64_t> busy_until_;
  Sorter<Edge> edges_;
};

}  // namespace gpuprof
