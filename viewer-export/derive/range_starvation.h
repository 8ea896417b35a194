#pragma once

#include <cstdint>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/gpu_gaps.h"
#include "viewer-export/derive/launch_queue.h"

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

// Finds the Starvation of each range of one trace, over all its devices and streams.
class RangeStarvation {
 public:
  explicit RangeStarvation(Facts& facts);

  void Begin(const TraceContext& context) {
    has_gpu_work_ = context.trace.survey.may_have_gpu_work;
  }
  // End adds to `totals`.
  void Add(const Range& range, Starvation& totals);
  void End();

 private:
  struct Edge {
    RunTime time;
    Starvation* totals;
    bool is_end;

    bool operator<(const Edge& other) const { return time < other.time; }
  };

  GpuGaps& gaps_;
  LaunchQueue& queue_;
  bool has_gpu_work_ = false, has_ranges_ = false;
  Sorter<Edge> edges_;
};

}  // namespace gpuprof
