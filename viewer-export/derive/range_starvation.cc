#include "viewer-export/derive/range_starvation.h"

namespace gpuprof {

RangeStarvation::RangeStarvation(Facts& facts)
    : gaps_(facts.Get<GpuGaps>(GpuScope{.with_other_processes = true})),
      queue_(facts.Get<LaunchQueue>()) {
  facts.Need({.gpu_work = true});
}

void RangeStarvation::Add(const Range& range, Starvation& totals) {
  if (!has_gpu_work_) return;
  if (!std::exchange(has_ranges_, true)) {
    gaps_.Demand();
    queue_.Demand();
  }
  edges_.Add({range.start, &totals, false});
  edges_.Add({range.end, &totals, true});
}

void RangeStarvation::End() {
  if (!std::exchange(has_ranges_, false)) return;
  GpuGaps::IdleClock idle = gaps_.Clock();
  LaunchQueue::Gauge depth(queue_);
  edges_.Drain([&](const Edge& edge) {
    if (edge.is_end) {
      edge.totals->idle += idle.Until(edge.time).certain;
    } else {
      edge.totals->idle -= idle.Until(edge.time).certain;  // It wraps around until the range ends.
      edge.totals->queued += depth.At(edge.time);
    }
  });
}

}  // namespace gpuprof
