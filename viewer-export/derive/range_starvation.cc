#include "viewer-export/derive/range_starvation.h"

#include "viewer-export/derive/launch_queue.h"

namespace gpuprof {

void RangeStarvation::AddRange(const Range& range, Starvation& totals) {
  if (!has_gpu_work_) return;
  has_ranges_ = true;
  edges_.Add({range.start, Step::kRangeBegins, &totals});
  edges_.Add({range.end, Step::kRangeEnds, &totals});
}

void RangeStarvation::AddOperation(const Operation& operation, const Call* launch) {
  if (!has_ranges_) return;
  if (launch != nullptr) {
    edges_.Add({QueuedAt(operation, *launch), Step::kQueued});
    edges_.Add({operation.start, Step::kStarted});
  }
  const int64_t idle_until = unreported_.DoubtBefore(operation, launch);
  if (busy_until_ && *busy_until_ < idle_until) {
    edges_.Add({*busy_until_, Step::kIdleBegins});
    edges_.Add({idle_until, Step::kIdleEnds});
  }
  busy_until_ = std::max(busy_until_.value_or(operation.end), operation.end);
}

void RangeStarvation::End() {
  uint64_t depth = 0, idle_so_far = 0;
  int64_t now = 0, open_gaps = 0;
  edges_.Drain([&](const Edge& edge) {
    if (open_gaps != 0) idle_so_far += edge.time - now;
    now = edge.time;
    depth += (edge.step == Step::kQueued) - (edge.step == Step::kStarted);
    open_gaps += (edge.step == Step::kIdleBegins) - (edge.step == Step::kIdleEnds);
    if (edge.step == Step::kRangeBegins) {
      edge.totals->queued += depth;
      edge.totals->idle -= idle_so_far;  // It wraps around until the range ends.
    }
    if (edge.step == Step::kRangeEnds) edge.totals->idle += idle_so_far;
  });
  *this = {};
}

}  // namespace gpuprof
