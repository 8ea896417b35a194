// The dependency graph of all threads, streams and ranks that are read. node.h has its form.
//
// Each process's nodes are sorted by time and kept in scratch space. A pass merges them, so its
// memory grows with the lanes and with the edges that are open at one time.
#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "viewer-export/base/tape.h"
#include "viewer-export/derive/graph/node_deltas.h"
#include "viewer-export/model/ids.h"

namespace gpuprof {

using NodeTape = Tape<Node, NodeDeltas>;

// What is kept of a process.
struct GraphPart {
  struct CostTime {
    CostId cost;   // In the graph's table.
    int64_t time;  // As ProcessGraph::times.
  };

  Rank rank{};
  Name host;
  Pid pid{};
  // As Families::IsSuccessor, so that its start-up is a part of the job's work.
  bool is_successor = false;
  TimeSpan recorded;
  bool is_excerpt = false;  // Its time that was not recorded is no part of the run.
  // From its first GPU work to its last, and likewise for its communication.
  TimeSpan gpu_work, communication;
  // The time that a CPU sample stands for, on average over time. It is 0 if there is none.
  double sample_period = 0;
  std::vector<LaneInfo> lanes;
  std::vector<CostTime> costs;  // By the ids in its nodes.
  NodeTape nodes;
  Tape<WorkBetween> work;

  bool Drives() const { return !gpu_work.Empty() || !communication.Empty(); }
};

class Graph {
 public:
  explicit Graph(std::shared_ptr<SpillBuffer> store) : store_(std::move(store)) {}

  const std::shared_ptr<SpillBuffer>& Store() const { return store_; }
  // The part's tapes are in Store, and its costs have the ids of `costs`.
  void Add(GraphPart part, const CostTable& costs);
  void Merge(Graph& other);
  void Serialise(Archive& archive);
  // Makes all that follows independent of the order in which the parts came.
  void Settle();

  const CostTable& Costs() const { return costs_; }
  std::span<const GraphPart> Parts() const { return parts_; }
  // The indexes from the rank's first part to after its last, once the graph is settled.
  std::pair<uint32_t, uint32_t> PartsOf(Rank rank) const;
  TimeSpan Recorded() const;
  // Without start-up and shutdown, as far as GPU work or else communication tells.
  TimeSpan Working() const;
  bool HasGpuWork() const;
  bool IsExcerpt() const { return std::ranges::any_of(parts_, &GraphPart::is_excerpt); }

 private:
  std::shared_ptr<SpillBuffer> store_;
  CostTable costs_;
  std::vector<GraphPart> parts_;
  std::vector<Rank> ranks_;  // Of the parts, where a search stays in the cache.
};

}  // namespace gpuprof
