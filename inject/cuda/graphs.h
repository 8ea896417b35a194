// Follows CUDA graphs as they are built, so that the work of a replay can be charged to the call
// that added its node. A GPU record names a node of the executable, which is a clone of the
// original node, or a clone of a clone. Each link of that chain is a definition, and so outlasts
// our captures and the flight recorder's trimming. A launch does no work for each node.
//
// For the program's threads, inside CUPTI's callbacks. All methods but OnLaunch may take a lock,
// and throw std::bad_alloc.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "inject/cuda/call_table.h"
#include "inject/cuda/cupti_library.h"
#include "inject/cuda/executables.h"

namespace gpuprof::cuda {

// The outermost call that a thread is in.
struct EnclosingCall {
  const char* name;    // Null if the thread is in no call that we see.
  const char* kernel;  // Null unless the call launches a kernel.
  format::Api api;
  CallTraits traits;
  uint64_t correlation;  // Without a call, this is later than every launch so far.
};

class Graphs {
 public:
  static constexpr CUpti_CallbackId kCallbacks[] = {CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
                                                    CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
                                                    CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING};

  // Unless `traces_nodes`, transfers are still counted, but no node is defined.
  Graphs(const Cupti& cupti, bool traces_nodes) : cupti_(cupti), traces_nodes_(traces_nodes) {}

  void OnResource(CUpti_CallbackId id, const CUpti_GraphData& data, const EnclosingCall& call);

  void OnDestroying(CUgraphExec executable, uint64_t call);
  // Call these two as the CUDA call returns. `executable` is null if instantiation failed.
  void OnInstantiated(CUgraphExec executable, uint64_t call);
  void OnUpdated(CUgraphExec executable, CUgraph graph, uint64_t call);
  // Returns whether GPU records are certain to follow.
  bool OnLaunch(CUgraphExec executable, uint64_t call, bool is_recorded);

 private:
  // A graph's kernel, copy and memset nodes. Other nodes leave no GPU record.
  struct Graph {
    std::vector<uint64_t> nodes;
    std::unordered_multimap<uint64_t, TransferCounter> transfers;  // By node.
  };
  struct Node {
    uint32_t graph;
    uint64_t id;
  };
  struct Instantiation;

  std::optional<Node> Identify(CUgraph graph, CUgraphNode node) const;
  void Create(Node node, bool is_kernel, const EnclosingCall& call);
  void Clone(Node node, Node original, const EnclosingCall& call);
  void DestroyGraph(CUgraph graph, uint64_t call);
  Instantiation& ThisInstantiation();
  void DefineClone(uint64_t node, uint64_t scope, Node original, uint64_t call) const;
  void Undefine(uint64_t scope, uint64_t call) const;

  const Cupti& cupti_;
  const bool traces_nodes_;
  std::mutex mutex_;  // Never held while an event is recorded, which may wait.
  std::unordered_map<uint32_t, Graph> graphs_;    // By CUPTI's id, which is also their scope.
  std::atomic<uint64_t> last_scope_{UINT32_MAX};  // Executables' scopes lie above CUPTI's ids.
  // Made for the first executable, and never freed.
  std::atomic<Executables*> executables_{nullptr};
};

}  // namespace gpuprof::cuda
