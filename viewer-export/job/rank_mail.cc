#include "viewer-export/job/rank_mail.h"

#include <cstring>

namespace gpuprof {

void RankBatches::ForEachBatch(Rank rank, const std::function<void(std::string)>& visit) const {
  const auto found = batches_.find(rank);
  if (found == batches_.end()) return;
  for (const Batch& batch : found->second) visit(Load(batch));
}

void RankBatches::Deliver(std::span<const Traces> shares, Team& team) {
  // A block is a rank, and then one of its batches.
  team.Exchange(
      [&](const Team::Send& send) {
        for (size_t member = 0; member < shares.size(); ++member) {
          if (member == team.Index()) continue;
          for (const Trace& trace : shares[member]) {
            const auto own = batches_.extract(trace.process.rank);
            if (!own) continue;
            const std::string rank(reinterpret_cast<const char*>(&own.key()), sizeof(Rank));
            for (const Batch& batch : own.mapped()) send(member, rank + Load(batch));
          }
        }
      },
      [&](std::string_view block) {
        Rank rank{};
        std::memcpy(&rank, block.data(), sizeof rank);
        Store(rank, block.substr(sizeof rank));
      });
}

void RankBatches::Store(Rank rank, std::string_view bytes) {
  const uint64_t place = store_.Append(bytes.data(), bytes.size());
  const std::lock_guard lock(mutex_);
  batches_[rank].push_back({place, bytes.size()});
}

std::string RankBatches::Load(const Batch& batch) const {
  std::string bytes(batch.size, '\0');
  store_.Read(batch.place, bytes.data(), bytes.size());
  return bytes;
}

}  // namespace gpuprof
