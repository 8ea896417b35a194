// The edges between ranks that a transfer stands for.
#pragma once

#include <optional>

#include "viewer-export/derive/graph/node.h"
#include "viewer-export/model/transfer.h"

namespace gpuprof {

// A call posts the first as it begins, and awaits the second as it ends. These are the edges that
// always hold. RankWaits finds the waits that only happened, as for a late receiver.
struct RankEdges {
  std::optional<Edge> post, await;
};

// `members` is the size of the transfer's communicator, or 0 if that is not known.
RankEdges EdgesOf(const Transfer& transfer, Name call, Rank own_rank, uint32_t members);

}  // namespace gpuprof
