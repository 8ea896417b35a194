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

// Finds the Starvation of each range of one trace, over all its devices and streams. `Tag` is what
// the reader knows a range by.
template <typename Tag>
class RangeStarvation {
 public:
  explicit RangeStarvation(Facts& facts)
      : gaps_(facts.Get<GpuGaps>(GpuScope{.with_other_processes = true})),
        queue_(facts.Get<LaunchQueue>()) {
    facts.Need({.gpu_work = true});
  }

  void Begin(const TraceContext& context) {
    has_gpu_work_ = context.trace.survey.may_have_gpu_work;
  }

  void Add(const Range& range, const Tag& tag) {
    if (!has_gpu_work_) return;
    if (!std::exchange(has_ranges_, true)) {
      gaps_.Demand();
      queue_.Demand();
    }
    edges_.Add({range.start, tag, false});
    edges_.Add({range.end, tag, true});
  }

  // At End. Calls `visit(tag, part)` twice for each range. The parts wrap around, and only their
  // sum has a meaning.
  template <typename Visit>
  void Finish(Visit visit) {
    if (!std::exchange(has_ranges_, false)) return;
    GpuGaps::IdleClock clock = gaps_.Clock();
    LaunchQueue::Gauge depth(queue_);
    edges_.Drain([&](const Edge& edge) {
      const uint64_t idle = clock.Until(edge.time).certain;
      visit(edge.tag, edge.is_end ? Starvation{idle} : Starvation{0 - idle, depth.At(edge.time)});
    });
  }

 private:
  struct Edge {
    RunTime time;
    Tag tag;
    bool is_end;

    bool operator<(const Edge& other) const { return time < other.time; }
  };

  GpuGaps& gaps_;
  LaunchQueue& queue_;
  bool has_gpu_work_ = false, has_ranges_ = false;
  Sorter<Edge> edges_;
};

}  // namespace gpuprof
