#include "viewer-export/read/job/mailboxes.h"

#include <cstring>

namespace gpuprof {

std::optional<MessageId> MessageId::Of(const Transfer& transfer) {
  if (!transfer.IsSend() && !transfer.IsReceive()) return std::nullopt;
  if (!transfer.number || !transfer.peer) return std::nullopt;
  return MessageId{transfer.label->communicator, *transfer.number, *transfer.peer,
                   transfer.tag.value_or(0), transfer.IsSend()};
}

void Mailboxes::Post(uint32_t rank, std::span<const Letter> letters) {
  const std::lock_guard lock(mutex_);
  batches_[rank].push_back({letters_.Append(letters.data(), letters.size_bytes()), letters.size()});
}

void Mailboxes::Read(uint32_t rank,
                     const std::function<void(std::span<const Letter>)>& visit) const {
  const auto found = batches_.find(rank);
  if (found == batches_.end()) return;
  std::vector<Letter> letters;
  for (const Batch& batch : found->second) {
    letters.resize(batch.count);
    letters_.Read(batch.place, letters.data(), batch.count * sizeof(Letter));
    visit(letters);
  }
}

void Mailboxes::Deliver(std::span<const std::span<const TraceFile>> shares, Team& team) {
  // A block is a rank, and then its letters.
  team.Exchange(
      [&](const Team::Send& send) {
        for (size_t member = 0; member < shares.size(); ++member) {
          if (member == team.Index()) continue;
          for (const TraceFile& trace : shares[member]) {
            const uint32_t rank = trace.process.rank;
            Read(rank, [&](std::span<const Letter> letters) {
              std::string block(reinterpret_cast<const char*>(&rank), sizeof rank);
              block.append(reinterpret_cast<const char*>(letters.data()), letters.size_bytes());
              send(member, block);
            });
            batches_.erase(rank);
          }
        }
      },
      [&](std::string_view block) {
        uint32_t rank = 0;
        std::memcpy(&rank, block.data(), sizeof rank);
        block.remove_prefix(sizeof rank);
        batches_[rank].push_back(
            {letters_.Append(block.data(), block.size()), block.size() / sizeof(Letter)});
      });
}

}  // namespace gpuprof
