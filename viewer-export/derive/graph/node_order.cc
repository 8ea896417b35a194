#include "viewer-export/derive/graph/node_order.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

#include "viewer-export/base/parallel.h"
#include "viewer-export/base/uint128.h"

namespace gpuprof {
namespace {

// A node's time, phase and part in one number, which compares without a branch.
using NodeTurn = Uint128;
constexpr NodeTurn kNoMoreTurns = ~NodeTurn{0};

NodeTurn TurnOf(const Node& node, uint32_t part) {
  const uint64_t time = static_cast<uint64_t>(Raw(node.time)) ^ uint64_t { 1 } << 63;
  return NodeTurn{time} << 64 | uint64_t{node.phase} << 32 | part;
}

// A tournament tree: each inner entry is the earlier of the two below it.
class EarliestTurn {
 public:
  explicit EarliestTurn(size_t parts) : turns_(2 * std::bit_ceil(parts), kNoMoreTurns) {}

  NodeTurn Get() const { return turns_[1]; }
  void Set(uint32_t part, NodeTurn turn) {
    size_t at = turns_.size() / 2 + part;
    for (; at > 1; at /= 2) {
      turns_[at] = turn;
      const NodeTurn other = turns_[at ^ 1];
      turn = other < turn ? other : turn;
    }
    turns_[at] = turn;
  }

 private:
  std::vector<NodeTurn> turns_;
};

struct NodeBatch {
  std::vector<Node> nodes;
  std::vector<std::pair<uint32_t, uint32_t>> runs;  // A part, and how many nodes in a row it has.

  void Add(uint32_t part, const Node* first, const Node* end) {
    nodes.insert(nodes.end(), first, end);
    runs.emplace_back(part, end - first);
  }
};

class NodeOrder {
 public:
  explicit NodeOrder(const Graph& graph);

  // Leaves it empty at the end.
  void Fill(NodeBatch& batch);

 private:
  // The next nodes of a part. Those from `first` to `end` go with its next turn.
  struct Waiting {
    uint32_t first = 0, end = 0, filled = 0;
    std::array<Node, 64> nodes{};
    Tape<Node>::Reader reader;
  };

  NodeTurn ReadOn(uint32_t part);
  void TakeBefore(uint32_t part, NodeTurn turn, NodeBatch& batch);
  const std::vector<uint32_t>* PartsSeenBy(uint32_t part, const Node& node) const;

  const Graph& graph_;
  EarliestTurn earliest_;
  std::vector<Waiting> waiting_;
  std::unordered_map<MeetingKey, std::vector<uint32_t>> parts_;  // Of each thread and each rank.
};

NodeOrder::NodeOrder(const Graph& graph) : graph_(graph), earliest_(graph.Parts().size()) {
  waiting_.reserve(graph.Parts().size());
  for (const GraphPart& part : graph.Parts()) {
    parts_[MeetingKey{Raw(part.rank)}].push_back(waiting_.size());
    for (const LaneInfo& lane : part.lanes) {
      if (!lane.is_stream) parts_[lane.thread].push_back(waiting_.size());
    }
    waiting_.push_back({.reader = part.nodes.Read()});
  }
  for (uint32_t part = 0; part < waiting_.size(); ++part) earliest_.Set(part, ReadOn(part));
}

NodeTurn NodeOrder::ReadOn(uint32_t part) {
  Waiting& own = waiting_[part];
  if (own.end == own.filled) {
    own.filled = own.reader.Take(own.nodes.data(), own.nodes.size());
    own.end = 0;
  }
  uint32_t end = own.first = own.end;
  if (own.filled == 0) return kNoMoreTurns;
  while (end + 1 < own.filled && !own.nodes[end].ConcernsOtherProcesses()) ++end;
  own.end = end + 1;
  return TurnOf(own.nodes[end], part);
}

void NodeOrder::TakeBefore(uint32_t part, NodeTurn turn, NodeBatch& batch) {
  auto& [first, end, filled, nodes, reader] = waiting_[part];
  const uint32_t from = first;
  while (first < end && TurnOf(nodes[first], part) < turn) ++first;
  if (first != from) batch.Add(part, nodes.data() + from, nodes.data() + first);
}

const std::vector<uint32_t>* NodeOrder::PartsSeenBy(uint32_t part, const Node& node) const {
  if (node.op != Node::Op::kThreadEnd && node.op <= Node::Op::kAwait) return nullptr;
  const auto found = parts_.find(
      node.op == Node::Op::kThreadEnd ? graph_.Parts()[part].lanes[node.lane].creator : node.key);
  return found != parts_.end() ? &found->second : nullptr;
}

void NodeOrder::Fill(NodeBatch& batch) {
  constexpr size_t kNodesInBatch = 60'000;  // Enough to be worth a thread.
  batch.nodes.clear();
  batch.runs.clear();
  while (earliest_.Get() != kNoMoreTurns && batch.nodes.size() < kNodesInBatch) {
    const NodeTurn turn = earliest_.Get();
    const auto part = static_cast<uint32_t>(turn);
    const auto& [first, end, filled, nodes, reader] = waiting_[part];
    if (const std::vector<uint32_t>* seen = PartsSeenBy(part, nodes[end - 1])) {
      for (const uint32_t other : *seen) TakeBefore(other, turn, batch);
    }
    batch.Add(part, nodes.data() + first, nodes.data() + end);
    earliest_.Set(part, ReadOn(part));
  }
}

}  // namespace

void ForEachNode(const Graph& graph, const VisitNodes& visit) {
  NodeOrder order(graph);
  NodeBatch present, next;
  SideTask reading;
  for (order.Fill(present); !present.nodes.empty(); std::swap(present, next)) {
    reading.Start([&] { order.Fill(next); });
    const Node* first = present.nodes.data();
    for (const auto& [part, count] : present.runs) {
      visit(part, {std::exchange(first, first + count), count});
    }
    reading.Wait();
  }
}

}  // namespace gpuprof
