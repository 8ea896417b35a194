// Hands the transfers of NCCL's calls to the graph's node that comes to carry them out. A call does
// not tell its stream, so only the node shows that it was captured. All for the calling thread.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "collector/channel/event.h"
#include "inject/nccl/communicators.h"

namespace gpuprof::nccl {

struct Transfer {
  std::string_view name;  // Static.
  format::TransferType type;
  uint64_t bytes;
  uint64_t communicator = 0;
  uint32_t communicator_size = 0;
  std::optional<uint32_t> peer;
  Counter* counter = nullptr;  // That it has taken a number from.

  bool IsMessage() const {
    return type == format::TransferType::kSend || type == format::TransferType::kReceive;
  }
  bool NeedsKernel() const { return IsMessage() || (bytes != 0 && communicator_size != 1); }
  // Gives a TRANSFER_START or NODE_TRANSFER what both have.
  void Describe(PendingEvent& event) const;
};

// Allocates, and so is only for a time when some stream is being captured.
void AwaitNode(const Transfer& transfer);
// Until the thread's outermost call returns, its next kernel node is that of these transfers.
void BeginLaunch();
void EndLaunch();

}  // namespace gpuprof::nccl
