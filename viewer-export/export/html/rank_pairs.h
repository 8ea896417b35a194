// Who talks to whom, and who waits for whom: two matrices of ranks.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "viewer-export/derive/rank_waits.h"
#include "viewer-export/export/html/data.h"

namespace gpuprof::html {

// Beyond kMostSide ranks, a cell stands for a block of them.
class RankMatrix {
 public:
  static constexpr uint64_t kMostSide = 64;
  using Pair = std::pair<Rank, Rank>;

  void Include(Rank rank);
  // All that one trace has of this pair.
  void Add(Pair pair, uint64_t amount);
  bool IsEmpty() const { return cells_.empty(); }
  Json ToJson(std::string_view name) const;

 private:
  struct Block {
    uint64_t total = 0, most = 0;
    Pair largest{};

    void Merge(const Block& other);
  };

  uint64_t rank_count_ = 0, ranks_per_cell_ = 1;
  std::map<std::pair<uint64_t, uint64_t>, Block> cells_;
};

class RankPairs : public Observer {
 public:
  explicit RankPairs(Facts& facts)
      : job_(facts.Need({.matching = true})), waits_(facts.Get<RankWaits>()) {
    facts.Attach(*this);
  }

  Json ToJson() const;

  void Begin(const TraceContext& context) override { rank_ = context.trace.process.rank; }
  void OnCommunication(const Communication& communication) override;
  void End() override;

 private:
  const Job& job_;
  const RankWaits& waits_;
  RankMatrix bytes_, waiting_;

  // Of the trace being read.
  Rank rank_{};
  std::map<RankMatrix::Pair, uint64_t> sent_;
};

}  // namespace gpuprof::html
