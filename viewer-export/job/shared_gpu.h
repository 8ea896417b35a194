// When a GPU that several processes use was busy.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "viewer-export/base/rank.h"
#include "viewer-export/base/spill_buffer.h"
#include "viewer-export/model/coverage.h"

namespace gpuprof {

// It is filled by one thread, and then read by any number through Cursors.
class SharedGpu {
 public:
  // Operations that overlap, of whichever processes. Periods may touch, but do not overlap.
  struct Period {
    RunTime start, end;
    Rank rank;  // Of the operation that begins it.
  };

  // Holds one block of periods, so it is fastest when the times asked for are close together.
  class Cursor {
   public:
    explicit Cursor(const SharedGpu& gpu) : gpu_(&gpu) {}

    // Goes to the last period that starts before `time`, or else to the first.
    void Seek(RunTime time);
    // Null after the last period. Valid until the next call.
    const Period* Front();
    void Pop() { ++index_; }

   private:
    void Load(size_t block);

    const SharedGpu* gpu_;
    size_t index_ = 0, block_ = SIZE_MAX;
    std::vector<Period> periods_;
  };

  SharedGpu(SpillBuffer& store, uint32_t ranks) : store_(&store), ranks_(ranks) {}

  // Both in the order of their starts. A capture is a stretch in which some process recorded.
  void AddWork(RunTime start, RunTime end, Rank rank);
  void AddCapture(RunTime start, RunTime end) { known_.Add(start, end); }
  void Finish();

  uint32_t Ranks() const { return ranks_; }
  uint64_t Busy() const { return busy_.length; }
  // From the first operation to the end of the last, without idle time that no process recorded.
  uint64_t Span() const { return span_; }

 private:
  static constexpr size_t kBlockPeriods = 1024;

  struct Block {
    RunTime start;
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
