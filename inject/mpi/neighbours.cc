// Neighbourhood collectives. A member needs only its neighbours, so each is described as the
// messages that it amounts to: one to and from each neighbour that has data, all with the
// collective's number. The numbers here are places in the argument lists of the MPI standard.
#include "inject/mpi/call.h"

namespace gpuprof::mpi {

// A communicator's neighbours, in one block of memory. The edges follow it.
struct Neighbours {
  struct Edge {
    int peer;   // As the job numbers it. Negative for MPI_PROC_NULL, or one of another job.
    int place;  // Of its block in the call's buffer.
  };

  size_t source_count, target_count;

  // Each in the order of their peers, since one rank may be a neighbour several times.
  std::span<Edge> Sources() { return {reinterpret_cast<Edge*>(this + 1), source_count}; }
  std::span<Edge> Targets() { return {Sources().data() + source_count, target_count}; }
};

namespace {

void FillEdges(Handle communicator, const int* ranks, std::span<Neighbours::Edge> edges) {
  for (size_t i = 0; i < edges.size(); ++i) {
    Transfer probe{.handle = communicator, .rank = ranks[i]};
    AddressMessage(probe, Numbering::kNone);
    edges[i] = {probe.peer, static_cast<int>(i)};
  }
  std::ranges::sort(edges, {}, &Neighbours::Edge::peer);
}

// For a communicator that we know. Null if memory is out.
Neighbours* FindNeighbours(Handle communicator) {
  if (Neighbours* known = NeighboursOf(communicator)) return known;
  const Topology topology = library.TopologyOf(communicator);
  const size_t count = topology.sources + topology.targets;
  // After the edges come the ranks, and the weights that MPI gives with them.
  void* memory =
      std::malloc(sizeof(Neighbours) + count * (sizeof(Neighbours::Edge) + 2 * sizeof(int)));
  if (memory == nullptr) return nullptr;
  auto* found = new (memory) Neighbours{topology.sources, topology.targets};
  int* ranks = reinterpret_cast<int*>(found->Sources().data() + count);
  library.ListNeighbours(communicator, topology, ranks, ranks + count);
  FillEdges(communicator, ranks, found->Sources());
  FillEdges(communicator, ranks + topology.sources, found->Targets());
  return KeepNeighbours(communicator, found);
}

// MPI need not send an empty block, so nobody waits for one. As in other collectives, only the
// bytes that this rank contributes are counted.
void AddMessages(Transfer message, std::span<const Neighbours::Edge> edges, const auto& bytes_at,
                 TransferList& messages) {
  for (size_t i = 0; i < edges.size();) {
    message.peer = edges[i].peer;
    uint64_t bytes = 0;
    for (; i < edges.size() && edges[i].peer == message.peer; ++i) {
      if (message.peer >= 0) bytes += bytes_at(edges[i].place);
    }
    message.bytes = message.IsReceive() ? 0 : bytes;
    if (bytes != 0) messages.Add(message);
  }
}

// `sent` and `received` give the bytes of the block at a place.
int ExchangeWithNeighbours(Call& call, size_t communicator, const auto& sent,
                           const auto& received) {
  Transfer whole{.type = TransferType::kCollective,
                 .blocking = call.Blocks(),
                 .handle = call.HandleIn(communicator)};
  const bool is_known = CountCollective(whole).has_value();
  TransferList messages;
  if (Neighbours* all = is_known && call.MayBeSeen() ? FindNeighbours(whole.handle) : nullptr) {
    messages = TransferList::WithRoom(all->source_count + all->target_count);
    Transfer message = whole;
    message.tag = format::kNeighbourTag;
    message.type = TransferType::kSend;
    AddMessages(message, all->Targets(), sent, messages);
    message.type = TransferType::kReceive;
    AddMessages(message, all->Sources(), received, messages);
  }
  const int result = call.ForwardTransfers({}, messages);
  if (result != 0) LoseCount(whole);
  return result;
}

auto Equal(const Call& call, size_t count) {
  return [&call, count](int /*place*/) { return call.Bytes(call.Count(count), count + 1); };
}

// The counts are followed by the displacements, and then the datatype.
auto Varying(const Call& call, size_t counts) {
  return [&call, counts](int place) { return call.Bytes(call.CountAt(counts, place), counts + 2); };
}

auto Typed(const Call& call, size_t counts) {
  return [&call, counts](int place) { return call.TypedBytesAt(counts, place); };
}

}  // namespace

int NeighbourBlocks(Call& call) {
  return ExchangeWithNeighbours(call, 6, Equal(call, 1), Equal(call, 4));
}
int NeighbourAllgatherv(Call& call) {
  return ExchangeWithNeighbours(call, 7, Equal(call, 1), Varying(call, 4));
}
int NeighbourAlltoallv(Call& call) {
  return ExchangeWithNeighbours(call, 8, Varying(call, 1), Varying(call, 5));
}
int NeighbourAlltoallw(Call& call) {
  return ExchangeWithNeighbours(call, 8, Typed(call, 1), Typed(call, 5));
}

}  // namespace gpuprof::mpi
