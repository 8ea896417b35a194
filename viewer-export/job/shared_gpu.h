// When a GPU that several processes use was busy.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "viewer-export/base/spill_buffer.h"

namespace gpuprof {

// Measures the union of intervals that come in the order of their starts.
struct Coverage {
  int64_t until = INT64_MIN;
  uint64_t time = 0;

  void Add(int64_t start, int64_t end) {
    if (end <= until) return;
    time += end - std::max(start, until);
    until = end;
  }
};

// It is filled by one thread, and then read by any number through Cursors.
class SharedGpu {
 public:
  // Operations that overlap, of whichever processes. Periods may touch, but do not overlap.
  struct Period {
    int64_t start, end;
    uint64_t busy_before;  // The length of all earlier periods.
    uint64_t rank;         // Of the operation that begins it.
  };

  // Holds one block of periods, so it is fastest when the times asked for are close together.
  class Cursor {
   public:
    explicit Cursor(const SharedGpu& gpu) : gpu_(&gpu) {}

    // The number of periods that start before `time`.
    size_t CountBefore(int64_t time);
    // Null after the last period. Valid until the next call.
    const Period* At(size_t index);
    uint64_t BusyBetween(int64_t from, int64_t to);
    // The start of the gap that the operation of `rank` at `time` ends, or `time` if it ends none.
    int64_t IdleSince(int64_t time, uint32_t rank);

   private:
    void Load(size_t block);
    uint64_t BusyUntil(int64_t time);

    const SharedGpu* gpu_;
    size_t block_ = SIZE_MAX;
    std::vector<Period> periods_;
  };

  SharedGpu(SpillBuffer& store, uint32_t ranks) : store_(&store), ranks_(ranks) {}

  // Both in the order of their starts. A capture is a stretch in which some process recorded.
  void AddWork(int64_t start, int64_t end, uint32_t rank);
  void AddCapture(int64_t start, int64_t end) { known_.Add(start, end); }
  void Finish();

  uint32_t Ranks() const { return ranks_; }
  uint64_t Busy() const { return busy_.time; }
  // From the first operation to the end of the last, without idle time that no process recorded.
  uint64_t Span() const { return span_; }

 private:
  static constexpr size_t kBlockPeriods = 1024;

  struct Block {
    int64_t start;
    uint64_t place;
  };

  void Store();

  SpillBuffer* store_;
  uint32_t ranks_;
  std::vector<Block> blocks_;
  std::vector<Period> unstored_;
  size_t count_ = 0;
  Coverage busy_, known_;
  uint64_t known_before_ = 0, span_ = 0;
};

}  // namespace gpuprof
