#include "viewer-export/export/html/rank_pairs.h"

#include <nlohmann/json.hpp>

namespace gpuprof::html {

void RankMatrix::Block::Merge(const Block& other) {
  total += other.total;
  if (other.most <= most) return;
  most = other.most;
  largest = other.largest;
}

void RankMatrix::Include(Rank rank) {
  rank_count_ = std::max(rank_count_, uint64_t{Raw(rank)} + 1);
  for (; rank_count_ > kMostSide * ranks_per_cell_; ranks_per_cell_ *= 2) {
    for (const auto& [place, block] : std::exchange(cells_, {})) {
      cells_[{place.first / 2, place.second / 2}].Merge(block);
    }
  }
}

void RankMatrix::Add(Pair pair, uint64_t amount) {
  if (amount == 0) return;
  Include(std::max(pair.first, pair.second));
  cells_[{Raw(pair.first) / ranks_per_cell_, Raw(pair.second) / ranks_per_cell_}].Merge(
      {amount, amount, pair});
}

Json RankMatrix::ToJson(std::string_view name) const {
  Json cells = Json::array();
  for (const auto& [place, block] : cells_) {
    cells.push_back({place.first, place.second, block.total, Raw(block.largest.first),
                     Raw(block.largest.second), block.most});
  }
  return {{"name", name},
          {"ranks", rank_count_},
          {"ranksPerCell", ranks_per_cell_},
          {"cells", std::move(cells)}};
}

// Each transfer counts in the trace of the rank that starts it.
void RankPairs::OnCommunication(const Communication& communication) {
  if (communication.call.result != 0) return;
  for (const Transfer& transfer : communication.transfers) {
    if (!transfer.starts || !transfer.peer) continue;
    if (transfer.IsSend() || transfer.Is(Transfer::Type::kPut)) {
      sent_[{rank_, *transfer.peer}] += transfer.bytes;
    } else if (transfer.Is(Transfer::Type::kGet)) {
      sent_[{*transfer.peer, rank_}] += transfer.bytes;
    }
  }
}

void RankPairs::End() {
  bytes_.Include(rank_);
  waiting_.Include(rank_);
  for (const auto& [pair, bytes] : std::exchange(sent_, {})) bytes_.Add(pair, bytes);
  std::map<Rank, uint64_t> waits;
  waits_.ForEach([&](const CallWait& own) {
    if (own.awaited_rank && own.wait > job_.clocks.DoubtBetween(rank_, *own.awaited_rank)) {
      waits[*own.awaited_rank] += own.wait;
    }
  });
  for (const auto& [awaited, time] : waits) waiting_.Add({rank_, awaited}, time);
}

Json RankPairs::ToJson() const {
  Json matrices = Json::array();
  if (!bytes_.IsEmpty()) matrices.push_back(bytes_.ToJson("bytes"));
  if (!waiting_.IsEmpty()) matrices.push_back(waiting_.ToJson("waits"));
  return matrices;
}

}  // namespace gpuprof::html
