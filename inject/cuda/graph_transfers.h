// How a communication library tells which transfers a graph's node carries out.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "collector/channel/event.h"

namespace gpuprof::cuda {

// Numbers transfers in the order in which they are started, as SEQ does.
struct TransferCounter {
  std::atomic<uint64_t>* count;  // It must last for ever. Null for transfers without a number.
  std::string_view collective;   // The static name of the transfer's call. Empty for a message.
  uint64_t order;                // The transfer's place among all those of stream captures.

  uint64_t Id() const { return reinterpret_cast<uintptr_t>(count); }
};

// `description` is a NODE_TRANSFER with its label, BYTES and PEER.
using AddNodeTransfer = std::function<void(PendingEvent& description, TransferCounter counter)>;

// What a communication library does for graphs. Both run on the program's thread, inside the CUDA
// call whose correlation id is `call`.
struct GraphTransferHooks {
  // The thread has just created a kernel node. Calls `add` for each transfer of that node.
  void (*describe_node)(const AddNodeTransfer& add, uint64_t call);
  // A recorded launch has started collectives. The last of them has this name and number.
  void (*note_last_collective)(std::string_view name, std::optional<uint64_t> number,
                               uint64_t call);
};

// Null until the library makes a call during a stream capture.
inline constinit std::atomic<const GraphTransferHooks*> graph_transfer_hooks{nullptr};

}  // namespace gpuprof::cuda
