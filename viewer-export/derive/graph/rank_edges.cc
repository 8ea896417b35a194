#include "viewer-export/derive/graph/rank_edges.h"

#include "viewer-export/job/peer_calls.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

// No MPI sends a larger message before its receive is posted.
constexpr uint64_t kLargestEagerMessage = 256 << 10;

RankEdges EdgesOfMessage(const Transfer& transfer, const MessageId& message, Rank own_rank) {
  const auto arrival_of = [&](Rank side, Rank other, bool sends) {
    return Edge{.key = KeyOfNumber(message.number, Meeting::kMessage, message.communicator,
                                   message.tag, side, other, sends),
                .is_inferred = transfer.label->unnumbered};
  };
  const bool is_large = transfer.bytes > kLargestEagerMessage;
  RankEdges edges;
  if (transfer.Arrives() && (message.is_outgoing || is_large)) {
    edges.post = arrival_of(own_rank, message.peer, message.is_outgoing);
  }
  if (transfer.IsAwaited() && (!message.is_outgoing || is_large)) {
    edges.await = arrival_of(message.peer, own_rank, !message.is_outgoing);
  }
  return edges;
}

RankEdges EdgesOfCollective(const Transfer& transfer, uint64_t number, Name call, Rank own_rank,
                            uint32_t members) {
  const bool is_rooted = !transfer.IsSynchronising() && transfer.peer;
  const auto arrival_of = [&](bool root) {
    return Edge{
        .key = KeyOfNumber(number, Meeting::kCollective, transfer.label->communicator, root),
        .uses = is_rooted ? members : 2 * members,
        .is_inferred = transfer.label->unnumbered || (!is_rooted && !transfer.IsSynchronising())};
  };
  // By a broadcast or a scatter the root gives, and by a reduction or a gather it takes. A call
  // that only completes one does not say which, and awaits what may never be posted.
  const std::string_view name = call.View();
  const bool spreads = name.find("cast") != name.npos || name.find("catter") != name.npos;
  const bool is_root = is_rooted && transfer.peer == own_rank;
  const bool gives = !is_rooted || spreads == is_root;
  const bool takes = !is_rooted || !gives || !transfer.starts;
  RankEdges edges;
  if (gives && transfer.Arrives()) edges.post = arrival_of(is_root);
  if (takes && transfer.IsAwaited()) edges.await = arrival_of(is_rooted && !is_root);
  return edges;
}

}  // namespace

RankEdges EdgesOf(const Transfer& transfer, Name call, Rank own_rank, uint32_t members) {
  if (transfer.IsCollective() && transfer.number) {
    return EdgesOfCollective(transfer, *transfer.number, call, own_rank, members);
  }
  const std::optional<MessageId> message = MessageId::Of(transfer);
  // The receive that follows a probe takes the edge.
  if (!message || mpi::IsPlainProbe(call)) return {};
  return EdgesOfMessage(transfer, *message, own_rank);
}

}  // namespace gpuprof
