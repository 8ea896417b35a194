#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "viewer-export/join/observer.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {

struct GpuTotals {
  uint64_t time = 0;  // The operations' durations.
  uint64_t span = 0;  // For each range, from its first operation's start to its last one's end.
};

// Finds the GPU work launched inside each range of one trace, in bounded memory: it sorts the
// ranges' edges and the launches along each thread, and sweeps over them once.
class RangeWork {
 public:
  // Finish adds the range's work to `totals`.
  void AddRange(const Range& range, GpuTotals& totals);
  void AddOperation(const Operation& operation, const Call& launch);
  void Finish();

 private:
  struct Work {
    uint64_t time = 0;
    int64_t start = INT64_MAX, end = INT64_MIN;

    void Add(const Work& other) {
      time += other.time;
      start = std::min(start, other.start);
      end = std::max(end, other.end);
    }
  };
  // A launch if `range` is 0, a range's end if it has `totals`, and else a range's start.
  struct Point {
    Position position;
    uint64_t range;
    GpuTotals* totals;
    Work work;

    bool operator<(const Point& other) const { return position < other.position; }
  };

  Sorter<Point> points_;
  std::optional<Point> launch_;  // Gathers the operations of a graph.
  uint64_t range_count_ = 0;
};

}  // namespace gpuprof
