#include "viewer-export/export/timeline/projection.h"

#include <algorithm>
#include <vector>

#include "viewer-export/derive/open_ranges.h"

namespace gpuprof {
namespace {

struct Extents {
  std::vector<StreamExtent> by_stream;  // Ascending.

  void Add(const StreamExtent& extent) {
    const auto at = std::ranges::lower_bound(by_stream, extent.stream, {}, &StreamExtent::stream);
    if (at == by_stream.end() || at->stream != extent.stream) {
      by_stream.insert(at, extent);
    } else {
      *at = {extent.stream, std::min(at->start, extent.start), std::max(at->end, extent.end)};
    }
  }
  void Add(const Extents& other) {
    for (const StreamExtent& extent : other.by_stream) Add(extent);
  }
};

}  // namespace

void RangeProjection::Add(const Range& range) {
  if (!range.may_hold_calls || range.last < range.first) return;
  ++range_count_;
  points_.Add({range.first, Point::Kind::kOpen, range_count_});
  points_.Add({range.last, Point::Kind::kClose, range_count_, {range.annotation}});
}

void RangeProjection::Add(const Call& launch, const StreamExtent& operation) {
  if (range_count_ == 0) return;
  has_launches_ = true;
  Point point{launch.begin, Point::Kind::kLaunch};
  point.operation = operation;
  points_.Add(point);
}

void RangeProjection::Finish(const Sink& sink) {
  if (!has_launches_) return;
  OpenRanges<Extents> open;
  points_.Drain([&](const Point& point) {
    if (point.kind == Point::Kind::kOpen) {
      open.Open(point.range);
    } else if (point.kind == Point::Kind::kLaunch) {
      open.Add(point.operation);
    } else {
      const Extents inside = open.Close(point.range);
      for (const StreamExtent& extent : inside.by_stream) sink(point.annotation, extent);
    }
  });
}

}  // namespace gpuprof
