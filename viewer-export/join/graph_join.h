// Gives the operations of a replayed graph the origins and the transfers of their nodes.
//
// Nodes are defined on one thread and cloned on another, and an update redefines them, so what a
// node id means depends on when it ran. Changes are therefore sorted by the calls that they
// happened in, and applied as LaunchJoin goes through the calls. Memory grows with the nodes that
// are alive at once.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/join/nccl_kernels.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

class GraphJoin {
 public:
  struct Losses {
    uint64_t without_origin = 0;  // Operations, in a trace that has origins for others.
    uint64_t unnumbered = 0;      // Transfers whose order in their replay is not known.
    uint64_t untimed = 0;         // Transfers whose kernels have no record, or are in doubt.
  };

  explicit GraphJoin(const NcclKernels& nccl_kernels) : nccl_kernels_(nccl_kernels) {}

  // For kNodeCreated, and a graph launch's kCallBegin. `open` has what is open on its thread.
  void Add(const Event& event, Origin open);
  // For the other kinds of nodes, kUndefine and kReplayNumbers.
  void Add(const Event& event);

  // Call these after all that, the second with rising ids. It delivers a Communication for each
  // node that has transfers. `launch` may be null, and `operations` empty.
  void Sort() { changes_.Sort(); }
  void Join(CorrelationId correlation, const Call* launch, std::span<Operation> operations,
            Window window, EventHandler& output);

  Losses Lost() const { return losses_; }

 private:
  struct Change {
    CorrelationId call;
    format::Kind kind;
    uint64_t scope;
    GraphNodeId node, original;
    const Origin* origin;
    uint64_t counter, first, count;
    Transfer transfer;

    bool operator<(const Change& other) const { return call < other.call; }
  };
  struct NodeTransfer {
    Transfer transfer;
    uint64_t counter;  // 0 for one that has no number.
  };
  struct Node {
    const Origin* origin = nullptr;
    uint64_t scope = 0;
    std::vector<NodeTransfer> transfers;
  };
  struct Numbers {
    uint64_t next, count;
  };
  // A kernel of NCCL's that ran, and whose node has transfers.
  struct NcclRun {
    const Operation* kernel;
    const Node* node;
    bool mixes_communicators = false;
    bool is_in_doubt = false;  // Other kernels may have carried out some of them.
  };
  // What the trace says of one launch.
  struct Replay {
    const Origin* open = nullptr;
    std::map<uint64_t, Numbers> numbers;  // By counter.
  };

  void Apply(const Change& change, Replay& replay);
  Node& NodeIn(uint64_t scope, GraphNodeId id);
  const Origin* BesideLaunch(const Origin& origin, const Origin* open);
  std::vector<NcclRun> FindNcclRuns(std::span<const Operation*> kernels);
  void KeepCertainNumbers(std::span<const NcclRun> runs, Replay& replay);
  void Deliver(const Call& launch, const NcclRun& run, Replay& replay, EventHandler& output);

  const NcclKernels& nccl_kernels_;
  std::set<Origin> origins_;
  Sorter<Change> changes_;
  bool has_origins_ = false;
  std::unordered_map<GraphNodeId, Node> nodes_;
  std::unordered_map<uint64_t, std::vector<GraphNodeId>> scopes_;  // The ids of their nodes.
  // BesideLaunch's answers for the latest `open`, which most launches share.
  const Origin* trimmed_for_ = nullptr;
  std::unordered_map<const Origin*, const Origin*> trimmed_;
  Losses losses_;
  std::vector<Transfer> transfers_;  // Of the kernel being delivered.
};

}  // namespace gpuprof
