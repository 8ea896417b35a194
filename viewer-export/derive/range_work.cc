#include "viewer-export/derive/range_work.h"

#include "viewer-export/derive/open_ranges.h"

namespace gpuprof {

void RangeWork::AddRange(const Range& range, GpuTotals& totals) {
  if (!range.may_hold_calls) return;
  ++range_count_;
  points_.Add({range.first, range_count_, nullptr});
  points_.Add({range.last, range_count_, &totals});
}

void RangeWork::AddOperation(const Operation& operation, const Call& launch) {
  if (range_count_ == 0) return;
  if (!launch_ || launch_->position != launch.begin) {
    if (launch_) points_.Add(*launch_);
    launch_ = Point{launch.begin};
  }
  launch_->work.Add(
      {static_cast<uint64_t>(operation.end - operation.start), operation.start, operation.end});
}

void RangeWork::Finish() {
  if (!launch_) return;
  points_.Add(*launch_);
  points_.Sort();

  OpenRanges<Work> open;
  for (; const Point* point = points_.Front(); points_.Pop()) {
    if (point->range == 0) {
      open.Add(point->work);
    } else if (point->totals == nullptr) {
      open.Open(point->range);
    } else {
      const Work inside = open.Close(point->range);
      point->totals->time += inside.time;
      if (inside.start < inside.end) point->totals->span += inside.end - inside.start;
    }
  }
}

}  // namespace gpuprof
