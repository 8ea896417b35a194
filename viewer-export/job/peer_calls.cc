#include "viewer-export/job/peer_calls.h"

namespace gpuprof {

std::optional<MessageId> MessageId::Of(const Transfer& transfer) {
  if (!transfer.IsSend() && !transfer.IsReceive()) return std::nullopt;
  if (!transfer.number || !transfer.peer) return std::nullopt;
  return MessageId{transfer.label->communicator, *transfer.number, transfer.tag.value_or(0),
                   *transfer.peer, transfer.IsSend()};
}

}  // namespace gpuprof
