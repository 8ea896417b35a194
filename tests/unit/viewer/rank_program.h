// The traces of one job, with a builder for each rank.
#pragma once

#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {

class RankProgram {
 public:
  explicit RankProgram(uint32_t size) : ranks_(size) {
    for (uint32_t rank = 0; rank < size; ++rank) {
      ranks_[rank].process.rank = static_cast<Rank>(rank);
      ranks_[rank].process.world_size = size;
      ranks_[rank].process.run_is_shared = true;
    }
  }
  TraceBuilder& operator[](size_t rank) { return ranks_[rank]; }

  std::vector<std::string> Traces() const {
    std::vector<std::string> traces;
    traces.reserve(ranks_.size());
    for (const TraceBuilder& rank : ranks_) traces.push_back(rank.Bytes());
    return traces;
  }
  std::string Rows(const std::string& report, const std::string& columns) const {
    return Read(Traces(), report, columns).rows;
  }

 private:
  std::vector<TraceBuilder> ranks_;
};

inline Part Meeting(uint64_t number) { return {TransferType::kSynchronising, number}; }

}  // namespace gpuprof::test
