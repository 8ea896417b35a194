// Hands the transfers of NCCL's calls to the graph node that will carry them out. A call does not
// tell its stream, so only the new node shows that the call was part of a stream capture. All state
// here is the calling thread's.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "collector/channel/event.h"
#include "inject/nccl/communicators.h"

namespace gpuprof::nccl {

struct Transfer {
  std::string_view name;  // The text lasts for ever.
  format::TransferType type;
  uint64_t bytes;
  uint64_t communicator = 0;
  uint32_t communicator_size = 0;
  std::optional<uint32_t> peer;  // A rank of the communicator.
  Counter* counter = nullptr;    // The counter that the transfer took its number from.

  bool IsMessage() const {
    return type == format::TransferType::kSend || type == format::TransferType::kReceive;
  }
  bool NeedsKernel() const { return IsMessage() || (bytes != 0 && communicator_size != 1); }
  // Gives a TRANSFER_START or NODE_TRANSFER what both have.
  void Describe(PendingEvent& event) const;
};

// Keeps a transfer until its node appears. This allocates, so call it only during a stream capture.
void AwaitNode(const Transfer& transfer);
// From BeginLaunch to EndLaunch, the thread's next kernel node gets the transfers that are kept.
void BeginLaunch();
void EndLaunch();

}  // namespace gpuprof::nccl
