#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <tuple>

#include "viewer-export/join/observer.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {

// When a stream ran some work: from its first operation's start to its last one's end.
struct StreamExtent {
  uint32_t stream;  // Any number that tells the trace's streams apart.
  int64_t start, end;
};

// Finds where the work that each range launched ran, in bounded memory. An operation belongs to
// every range that was open on its thread when its launch began, as in the reports.
class RangeProjection {
 public:
  using Sink = std::function<void(const Annotation&, const StreamExtent&)>;

  void Add(const Range& range);
  void Add(const Call& launch, const StreamExtent& operation);  // After all ranges.
  // Gives a range once for each of its streams, and after the ranges inside it.
  void Finish(const Sink& sink);

 private:
  struct Point {
    enum class Kind : uint8_t { kOpen, kLaunch, kClose };

    Position position;
    Kind kind;
    uint64_t range;
    union {
      Annotation annotation;   // Of kClose.
      StreamExtent operation;  // Of kLaunch.
    };

    bool operator<(const Point& other) const {
      return std::tie(position, kind, range) < std::tie(other.position, other.kind, other.range);
    }
  };

  Sorter<Point> points_;
  uint64_t range_count_ = 0;
  bool has_launches_ = false;
};

}  // namespace gpuprof
