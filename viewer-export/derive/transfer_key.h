// What rows of communication can be split by.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "viewer-export/model/transfer.h"

namespace gpuprof {

struct TransferSplits {
  bool by_peer = false, by_size = false, by_communicator = false;

  bool Any() const { return by_peer || by_size || by_communicator; }
};

// A part is empty if rows are not split by it, or it does not apply.
struct TransferKey {
  std::optional<Rank> peer;
  std::optional<uint64_t> size;
  std::optional<CommunicatorId> communicator;

  auto operator<=>(const TransferKey&) const = default;

  static TransferKey Of(const Transfer& transfer, TransferSplits splits) {
    TransferKey key;
    if (splits.by_peer && !transfer.IsCollective()) key.peer = transfer.peer;
    const bool is_yet_to_come = transfer.IsIncoming() && transfer.starts;
    if (splits.by_size && !is_yet_to_come) key.size = transfer.bytes;
    if (splits.by_communicator) key.communicator = transfer.label->communicator;
    return key;
  }

  // What the transfers of a call have in common. Those without bytes have no say in its size,
  // unless all are so.
  static TransferKey Of(std::span<const Transfer> transfers, TransferSplits splits) {
    const bool has_bytes = std::ranges::any_of(transfers, &Transfer::bytes);
    const auto common = [&](auto part_of) {
      decltype(part_of(TransferKey())) found;
      for (const Transfer& transfer : transfers) {
        const auto part = part_of(Of(transfer, splits));
        if (part && found && part != found) return decltype(found)();
        if (part) found = part;
      }
      return found;
    };
    return {common([](const TransferKey& key) { return key.peer; }),
            common([&](const TransferKey& key) {
              return has_bytes && key.size == 0 ? std::nullopt : key.size;
            }),
            common([](const TransferKey& key) { return key.communicator; })};
  }
};

}  // namespace gpuprof
