#include "viewer-export/read/job/mailboxes.h"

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

}  // namespace gpuprof
