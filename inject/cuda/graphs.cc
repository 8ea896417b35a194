#include "inject/cuda/graphs.h"

#include <algorithm>

#include "inject/session/definitions.h"
#include "inject/stacks/caller_stack.h"

namespace gpuprof::cuda {
namespace {

using format::NodeField;
using format::ReplayField;

GPROF_THREAD_LOCAL void* instantiation_of_thread = nullptr;

bool LeavesRecord(CUgraphNodeType type) {
  return type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMCPY ||
         type == CU_GRAPH_NODE_TYPE_MEMSET;
}

void Count(Executable& executable, TransferCounter counter) {
  auto& transfers = executable.transfers;
  const auto found = std::ranges::find(transfers, counter.count,
                                       [](const auto& entry) { return entry.first.count; });
  if (found == transfers.end()) {
    transfers.emplace_back(counter, 1);
  } else {
    ++found->second;
    if (counter.order > found->first.order) found->first = counter;
  }
}

// Takes the numbers of a launch's transfers. It counts between captures too, so that every rank
// counts alike.
void NumberTransfers(const Executable& executable, uint64_t call, bool is_recorded) {
  const TransferCounter* last = nullptr;
  std::optional<uint64_t> last_number;
  for (const auto& [counter, count] : executable.transfers) {
    const bool has_numbers = counter.count != nullptr;
    const uint64_t before = has_numbers ? counter.count->fetch_add(count) : 0;
    if (!is_recorded) continue;
    PendingEvent event(Kind::kReplayNumbers);
    event.Set(ReplayField::kCall, call);
    event.Set(ReplayField::kCount, count);
    if (has_numbers) {
      event.Set(ReplayField::kCounter, counter.Id());
      event.Set(ReplayField::kFirst, before + 1);
    }
    Record(event);
    if (!counter.collective.empty() && (last == nullptr || counter.order > last->order)) {
      last = &counter;
      last_number = has_numbers ? std::optional(before + count) : std::nullopt;
    }
  }
  if (last == nullptr) return;
  graph_transfer_hooks.load()->note_last_collective(last->collective, last_number, call);
}

void RecordUnlessStopped(const PendingEvent& event) {
  if (RecordingMayGoOn()) Record(event);
}

}  // namespace

// The executable that a thread is in the middle of making.
struct Graphs::Instantiation {
  Executable executable;
  std::vector<std::pair<uint64_t, uint64_t>> clones;  // Each original, and its clone.
};

Graphs::Instantiation& Graphs::ThisInstantiation() {
  if (instantiation_of_thread == nullptr) {
    instantiation_of_thread = new Instantiation{{.scope = ++last_scope_}};
  }
  return *static_cast<Instantiation*>(instantiation_of_thread);
}

std::optional<Graphs::Node> Graphs::Identify(CUgraph graph, CUgraphNode node) const {
  Node found{};
  if (node == nullptr || cupti_.GetGraphNodeId(node, &found.id) != CUPTI_SUCCESS) {
    return std::nullopt;
  }
  if (graph != nullptr) cupti_.GetGraphId(graph, &found.graph);
  return found;
}

void Graphs::OnResource(CUpti_CallbackId id, const CUpti_GraphData& data,
                        const EnclosingCall& call) {
  if (id == CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING) {
    return DestroyGraph(data.graph, call.correlation);
  }
  const CallTraits::Effect effect = call.traits.effect;
  if (effect == CallTraits::kInstantiatesGraph && data.nodeType == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    ThisInstantiation().executable.has_conditions = true;
  }
  if (!LeavesRecord(data.nodeType) || effect == CallTraits::kUpdatesExecutable) return;
  const std::optional<Node> node = Identify(data.graph, data.node);
  if (!node) return;
  if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED) {
    const std::optional<Node> original = Identify(data.originalGraph, data.originalNode);
    if (original) Clone(*node, *original, call);
    return;
  }
  // A clone is announced as created too.
  const bool clones = effect == CallTraits::kInstantiatesGraph ||
                      effect == CallTraits::kClonesGraph ||
                      call.traits.role == format::Role::kGraphLaunch;
  if (!clones) Create(*node, data.nodeType == CU_GRAPH_NODE_TYPE_KERNEL, call);
}

void Graphs::Create(Node node, bool is_kernel, const EnclosingCall& call) {
  {
    const std::lock_guard lock(mutex_);
    graphs_[node.graph].nodes.push_back(node.id);
  }
  const auto place = [&](PendingEvent& event) {
    event.Set(DefinitionField::kScope, node.graph);
    event.Set(NodeField::kCall, call.correlation);
  };
  if (traces_nodes_ && RecordingMayGoOn()) {
    PendingEvent event(Kind::kNodeCreated);
    event.DefineInContext();
    place(event);
    event.Set(DefinitionField::kKey, node.id);
    event.SetName(call.name != nullptr ? PlainCallName(call.name) : "cuGraphAddNode");
    event.attributes.AddNumber(LabelTag::kApi, call.api);
    event.attributes.AddNumber(LabelTag::kRole, call.traits.role);
    if (call.kernel != nullptr)
      event.attributes.EndWithText(LabelTag::kKernel, Shorten(call.kernel));
    AttachCallerStack(event);
    Record(event);
  }
  const GraphTransferHooks* hooks = graph_transfer_hooks.load(std::memory_order_acquire);
  if (hooks == nullptr || !is_kernel) return;
  const auto add = [&](PendingEvent& event, TransferCounter counter) {
    event.Define();
    place(event);
    event.Set(NodeField::kOriginal, node.id);
    if (counter.count != nullptr) event.Set(NodeField::kCounter, counter.Id());
    {
      const std::lock_guard lock(mutex_);
      graphs_[node.graph].transfers.emplace(node.id, counter);
    }
    if (traces_nodes_) RecordUnlessStopped(event);
  };
  hooks->describe_node(add, call.correlation);
}

void Graphs::Clone(Node node, Node original, const EnclosingCall& call) {
  Instantiation* making =
      call.traits.effect == CallTraits::kInstantiatesGraph ? &ThisInstantiation() : nullptr;
  {
    const std::lock_guard lock(mutex_);
    std::vector<TransferCounter> counters;
    if (const auto source = graphs_.find(original.graph); source != graphs_.end()) {
      const auto [first, last] = source->second.transfers.equal_range(original.id);
      for (auto entry = first; entry != last; ++entry) counters.push_back(entry->second);
    }
    if (making != nullptr) {
      making->clones.emplace_back(original.id, node.id);
      for (const TransferCounter counter : counters) Count(making->executable, counter);
    } else {
      Graph& graph = graphs_[node.graph];
      // cuGraphAddNode and the like clone a child graph, which we learn only now.
      if (graph.nodes.empty() || graph.nodes.back() != node.id) graph.nodes.push_back(node.id);
      for (const TransferCounter counter : counters) graph.transfers.emplace(node.id, counter);
    }
  }
  DefineClone(node.id, making != nullptr ? making->executable.scope : node.graph, original,
              call.correlation);
}

void Graphs::DestroyGraph(CUgraph graph, uint64_t call) {
  uint32_t id = 0;
  if (graph == nullptr || cupti_.GetGraphId(graph, &id) != CUPTI_SUCCESS) return;
  {
    const std::lock_guard lock(mutex_);
    if (graphs_.erase(id) == 0) return;
  }
  Undefine(id, call);
}

void Graphs::OnInstantiated(CUgraphExec executable, uint64_t call) {
  const std::unique_ptr<Instantiation> made(
      static_cast<Instantiation*>(std::exchange(instantiation_of_thread, nullptr)));
  // The handle may have an old entry, if its context ended without destroying it.
  if (executable != nullptr) OnDestroying(executable, call);
  if (made == nullptr) return;
  if (executable == nullptr) return Undefine(made->executable.scope, call);
  std::ranges::sort(made->clones);
  for (const auto& [original, clone] : made->clones) made->executable.nodes.push_back(clone);
  const std::lock_guard lock(mutex_);
  if (executables_ == nullptr) executables_ = new Executables;
  if (!executables_.load()->Put(executable,
                                std::make_unique<Executable>(std::move(made->executable)))) {
    Remark(
        {"too many CUDA graphs: collectives in and after the later ones may be matched wrongly"});
  }
}

// CUPTI does not document which node of the new graph an executable's node takes after. An update
// needs the same topology, built in the same order, so they are paired in that order.
void Graphs::OnUpdated(CUgraphExec handle, CUgraph graph, uint64_t call) {
  const Executables* executables = executables_;
  Executable* executable = executables != nullptr ? executables->Find(handle) : nullptr;
  if (executable == nullptr) return;
  uint32_t id = 0;
  if (graph != nullptr) cupti_.GetGraphId(graph, &id);
  std::vector<uint64_t> originals;
  {
    const std::lock_guard lock(mutex_);
    const auto source = graphs_.find(id);
    if (source != graphs_.end() && source->second.nodes.size() == executable->nodes.size()) {
      originals = source->second.nodes;
      executable->transfers.clear();
      for (const auto& [node, counter] : source->second.transfers) Count(*executable, counter);
    }
  }
  // With child graphs there is no such pairing. The work then goes to the launching line, which is
  // better than a wrong one.
  Undefine(std::exchange(executable->scope, ++last_scope_), call);
  for (size_t i = 0; i < originals.size(); ++i) {
    DefineClone(executable->nodes[i], executable->scope, {id, originals[i]}, call);
  }
}

void Graphs::OnDestroying(CUgraphExec handle, uint64_t call) {
  Executables* executables = executables_;
  const Executable* executable = executables != nullptr ? executables->Find(handle) : nullptr;
  if (executable == nullptr) return;
  Undefine(executable->scope, call);
  const std::lock_guard lock(mutex_);
  executables->Put(handle, nullptr);
}

bool Graphs::OnLaunch(CUgraphExec handle, uint64_t call, bool is_recorded) {
  const Executables* executables = executables_.load(std::memory_order_acquire);
  const Executable* executable = executables != nullptr ? executables->Find(handle) : nullptr;
  if (executable == nullptr) return false;
  NumberTransfers(*executable, call, is_recorded);
  return !executable->nodes.empty() && !executable->has_conditions;
}

void Graphs::DefineClone(uint64_t node, uint64_t scope, Node original, uint64_t call) const {
  if (!traces_nodes_) return;
  PendingEvent event(Kind::kNodeCloned);
  event.Define();
  event.Set(DefinitionField::kKey, node);
  event.Set(DefinitionField::kScope, scope);
  event.Set(DefinitionField::kNeeds, original.graph);
  event.Set(NodeField::kOriginal, original.id);
  event.Set(NodeField::kCall, call);
  RecordUnlessStopped(event);
}

void Graphs::Undefine(uint64_t scope, uint64_t call) const {
  if (!traces_nodes_) return;
  PendingEvent event(Kind::kUndefine);
  event.Set(DefinitionField::kScope, scope);
  event.Set(NodeField::kCall, call);
  RecordUnlessStopped(event);
}

}  // namespace gpuprof::cuda
