#include "viewer-export/derive/graph/node_order.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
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

// An await can share the turn of the next node, if that has the same time.
bool EndsTurn(const Node* node) {
  return node[0].ConcernsOtherProcesses() &&
         (node[0].op != Node::Op::kAwait || node[0] < node[1] || !node[1].ConcernsOtherProcesses());
}

// A tournament tree: each inner entry is the earlier of the two below it.
class EarliestTurn {
 public:
  explicit EarliestTurn(size_t parts) : turns_(2 * std::bit_ceil(parts), kNoMoreTurns) {}

  NodeTurn Get() const { return turns_[1]; }
  void Set(uint32_t part, NodeTurn turn) {
    size_t at = turns_.size() / 2 + part;
    for (NodeTurn* turns = turns_.data(); at > 1; at /= 2) {
      turns[at] = turn;
      const NodeTurn other = turns[at ^ 1];
      turn = other < turn ? other : turn;
    }
    turns_[at] = turn;
  }

 private:
  std::vector<NodeTurn> turns_;
};

struct NodeBatch {
  static constexpr size_t kEnough = 8192;

  NodeBatch() { nodes.reserve(2 * kEnough); }

  std::vector<Node> nodes;

  void Add(const Node* first, const Node* end) {
    // The other thread read this memory last.
    for (; first != end; ++first) {
      __builtin_prefetch(nodes.data() + nodes.size() + 64, /*rw=*/1);
      nodes.push_back(*first);
    }
  }
};

constexpr uint32_t kNoPart = UINT32_MAX;

class NodeOrder {
 public:
  explicit NodeOrder(const Graph& graph);

  // Returns false if no node was left.
  bool Fill(NodeBatch& batch);

 private:
  // The next nodes of a part. Those from `first` to `end` go with its next turn.
  struct Waiting {
    uint8_t first = 0, end = 0, filled = 0;
    bool sees_lanes = false;  // The last of them may look at those of other parts.
    bool is_queued = false;

    bool IsLow() const { return filled - first <= 24; }
  };
  using Nodes = std::array<Node, 96>;
  struct Source {
    NodeTape::Reader reader;
    LaneId first_lane;
    std::vector<CostId> costs;
  };

  void Refill(uint32_t part);
  void RefillSoon(uint32_t part);
  NodeTurn ReadOn(uint32_t part);
  void TakeBefore(uint32_t part, NodeTurn turn, NodeBatch& batch);
  std::span<const uint32_t> PartsSeenBy(uint32_t part, const Node& node) const;

  const Graph& graph_;
  EarliestTurn earliest_;
  std::vector<Waiting> waiting_;
  std::vector<Nodes> nodes_;
  std::vector<Source> sources_;
  std::unordered_map<MeetingKey, std::vector<uint32_t>> parts_;  // Of each thread.
  std::vector<uint32_t> all_parts_;
  std::array<uint32_t, 2> queue_{kNoPart, kNoPart};
};

NodeOrder::NodeOrder(const Graph& graph)
    : graph_(graph),
      earliest_(graph.Parts().size()),
      waiting_(graph.Parts().size()),
      nodes_(waiting_.size()) {
  sources_.reserve(graph.Parts().size());
  LaneId lanes = 0;
  for (const GraphPart& part : graph.Parts()) {
    all_parts_.push_back(sources_.size());
    for (const LaneInfo& lane : part.lanes) {
      if (!lane.is_stream) parts_[lane.thread].push_back(sources_.size());
    }
    Source& source = sources_.emplace_back(Source{part.nodes.Read(), lanes});
    source.costs.push_back(Stretch::kSame);
    for (const GraphPart::CostTime& entry : part.costs) source.costs.push_back(entry.cost);
    lanes += part.lanes.size();
  }
  for (uint32_t part = 0; part < waiting_.size(); ++part) earliest_.Set(part, ReadOn(part));
}

// Keeps the nodes that have not been taken, and fills the rest of the room.
void NodeOrder::Refill(uint32_t part) {
  auto& [reader, first_lane, costs] = sources_[part];
  Waiting& own = waiting_[part];
  Nodes& nodes = nodes_[part];
  const size_t kept = own.filled - own.first;
  std::memmove(nodes.data(), nodes.data() + own.first, kept * sizeof(Node));
  own.end -= std::exchange(own.first, 0);
  const size_t count = reader.Take(nodes.data() + kept, nodes.size() - kept);
  for (Node& node : std::span(nodes.data() + kept, count)) {
    node.lane += first_lane;
    node.cost = costs[node.cost + 1];  // Stretch::kSame wraps around.
  }
  own.filled = kept + count;
}

// A part's tape has long left the cache when it is next needed. So the part waits in a short queue
// while that is fetched, and is refilled before it runs out.
void NodeOrder::RefillSoon(uint32_t part) {
  constexpr size_t kPackedBytes = 5 * std::tuple_size_v<Nodes>, kMostCosts = 128;
  waiting_[part].is_queued = true;
  Prefetch(&sources_[part], sizeof(Source));
  if (const uint32_t next = queue_[1]; next != kNoPart) {
    const auto& [reader, first_lane, costs] = sources_[next];
    reader.PrefetchBytes(kPackedBytes);
    Prefetch(costs.data(), std::min(costs.size(), kMostCosts) * sizeof(CostId));
  }
  if (const uint32_t due = queue_[0]; due != kNoPart) {
    waiting_[due].is_queued = false;
    if (waiting_[due].IsLow()) Refill(due);
  }
  queue_ = {queue_[1], part};
}

NodeTurn NodeOrder::ReadOn(uint32_t part) {
  Waiting& own = waiting_[part];
  own.first = own.end;
  if (own.first == own.filled) Refill(part);
  if (own.filled == 0) return kNoMoreTurns;
  uint32_t end = own.first;
  while (end + 1 < own.filled && !EndsTurn(&nodes_[part][end])) ++end;
  own.end = end + 1;
  const Node& last = nodes_[part][end];
  own.sees_lanes = last.op == Node::Op::kThreadEnd || last.op > Node::Op::kAwait;
  const NodeTurn turn = TurnOf(last, part);
  if (own.IsLow() && !own.is_queued) RefillSoon(part);
  return turn;
}

void NodeOrder::TakeBefore(uint32_t part, NodeTurn turn, NodeBatch& batch) {
  uint8_t& first = waiting_[part].first;
  const uint8_t end = waiting_[part].end;
  const Nodes& nodes = nodes_[part];
  const uint32_t from = first;
  while (first < end && TurnOf(nodes[first], part) < turn) ++first;
  batch.Add(nodes.data() + from, nodes.data() + first);
}

std::span<const uint32_t> NodeOrder::PartsSeenBy(uint32_t part, const Node& node) const {
  if (node.op == Node::Op::kAwaitRank) {
    const auto [first, end] = graph_.PartsOf(static_cast<Rank>(node.key));
    return std::span(all_parts_).subspan(first, end - first);
  }
  const auto creator = [&] {
    return graph_.Parts()[part].lanes[node.lane - sources_[part].first_lane].creator;
  };
  const auto found = parts_.find(node.op == Node::Op::kThreadEnd ? creator() : node.key);
  return found != parts_.end() ? found->second : std::span<const uint32_t>();
}

bool NodeOrder::Fill(NodeBatch& batch) {
  batch.nodes.clear();
  while (earliest_.Get() != kNoMoreTurns && batch.nodes.size() < NodeBatch::kEnough) {
    const NodeTurn turn = earliest_.Get();
    const auto part = static_cast<uint32_t>(turn);
    const auto& [first, end, filled, sees_lanes, is_queued] = waiting_[part];
    const Nodes& nodes = nodes_[part];
    if (sees_lanes) {
      for (const uint32_t other : PartsSeenBy(part, nodes[end - 1])) TakeBefore(other, turn, batch);
    }
    batch.Add(nodes.data() + first, nodes.data() + end);
    earliest_.Set(part, ReadOn(part));
    // For its turn after the next. All other parts may have theirs first.
    Prefetch(nodes.data() + end, 12 * sizeof(Node));
  }
  return !batch.nodes.empty();
}

}  // namespace

void ForEachNode(const Graph& graph, const VisitNodes& visit) {
  NodeOrder order(graph);
  std::array<NodeBatch, 16> batches;
  FillAhead(
      batches.size(), [&](size_t i) { return order.Fill(batches[i]); },
      [&](size_t i) { visit(batches[i].nodes); });
}

}  // namespace gpuprof
