#include "viewer-export/join/graph_join.h"

#include <algorithm>

#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

using format::DefinitionField;
using format::Kind;
using format::NodeField;
using format::ReplayField;

void RemoveNamesakes(std::vector<Origin::Enclosure>& own,
                     const std::vector<Origin::Enclosure>& others) {
  std::erase_if(own, [&](const Origin::Enclosure& mine) {
    return std::ranges::any_of(others, [&](const Origin::Enclosure& other) {
      return mine.label->name == other.label->name && mine.label->domain == other.label->domain;
    });
  });
}

}  // namespace

void GraphJoin::Add(const Event& event, Origin open) {
  const bool is_node = event.kind == Kind::kNodeCreated;
  if (is_node) {
    open.label = event.label;
    open.stack = event.Stack();
    has_origins_ = true;
  }
  changes_.Add({.call = is_node ? event.Get<CorrelationId>(NodeField::kCall)
                                : event.Get<CorrelationId>(format::Field::kId),
                .kind = event.kind,
                .scope = event.Get(DefinitionField::kScope),
                .node = event.Get<GraphNodeId>(DefinitionField::kKey),
                .origin = &*origins_.insert(std::move(open)).first});
}

void GraphJoin::Add(const Event& event) {
  if (event.kind == Kind::kReplayNumbers) {
    return changes_.Add({.call = event.Get<CorrelationId>(ReplayField::kCall),
                         .kind = event.kind,
                         .counter = event.Get(ReplayField::kCounter),
                         .first = event.Get(ReplayField::kFirst),
                         .count = event.Get(ReplayField::kCount)});
  }
  Change change{.call = event.Get<CorrelationId>(NodeField::kCall),
                .kind = event.kind,
                .scope = event.Get(DefinitionField::kScope),
                .node = event.Get<GraphNodeId>(DefinitionField::kKey),
                .original = event.Get<GraphNodeId>(NodeField::kOriginal),
                .counter = event.Get(NodeField::kCounter)};
  if (event.kind == Kind::kNodeTransfer) {
    change.transfer = {.label = event.label,
                       .peer = event.Find<Rank>(NodeField::kPeer),
                       .bytes = event.Get(NodeField::kBytes)};
    change.transfer.starts = !change.transfer.IsReceive();  // A receive counts where it ends.
  }
  changes_.Add(change);
}

GraphJoin::Node& GraphJoin::NodeIn(uint64_t scope, GraphNodeId id) {
  const auto [found, is_new] = nodes_.try_emplace(id);
  if (is_new || found->second.scope != scope) scopes_[scope].push_back(id);
  found->second.scope = scope;
  return found->second;
}

void GraphJoin::Apply(const Change& change, Replay& replay) {
  if (change.kind == Kind::kNodeCreated) {
    NodeIn(change.scope, change.node).origin = change.origin;
  } else if (change.kind == Kind::kNodeTransfer) {
    NodeIn(change.scope, change.original).transfers.push_back({change.transfer, change.counter});
  } else if (change.kind == Kind::kNodeCloned) {
    const auto found = nodes_.find(change.original);
    Node copy = found != nodes_.end() ? found->second : Node();
    copy.scope = change.scope;
    NodeIn(change.scope, change.node) = std::move(copy);
  } else if (change.kind == Kind::kUndefine) {
    for (const GraphNodeId id : scopes_[change.scope]) {
      const auto found = nodes_.find(id);
      if (found != nodes_.end() && found->second.scope == change.scope) nodes_.erase(found);
    }
    scopes_.erase(change.scope);
  } else if (change.kind == Kind::kReplayNumbers) {
    replay.numbers[change.counter] = {change.first, change.count};
  } else {
    replay.open = change.origin;
  }
}

const Origin* GraphJoin::BesideLaunch(const Origin& origin, const Origin* open) {
  if (open == nullptr || (open->ranges.empty() && open->operators.empty())) return &origin;
  if (std::exchange(trimmed_for_, open) != open) trimmed_.clear();
  const Origin*& trimmed = trimmed_[&origin];
  if (trimmed == nullptr) {
    Origin rest = origin;
    RemoveNamesakes(rest.ranges, open->ranges);
    RemoveNamesakes(rest.operators, open->operators);
    trimmed = &*origins_.insert(std::move(rest)).first;
  }
  return trimmed;
}

void GraphJoin::Join(CorrelationId correlation, const Call* launch, std::span<Operation> operations,
                     Window window, EventHandler& output) {
  Replay replay, earlier;
  for (; const Change* change = changes_.Front(); changes_.Pop()) {
    if (change->call > correlation) break;
    Apply(*change, change->call == correlation ? replay : earlier);
  }
  std::vector<const Operation*> kernels;
  for (Operation& operation : operations) {
    if (operation.graph_node == GraphNodeId::kNone || !has_origins_) continue;
    const auto node = nodes_.find(operation.graph_node);
    if (node == nodes_.end() || node->second.origin == nullptr) {
      losses_.without_origin += window.Contains(operation.start);
      continue;
    }
    operation.origin = BesideLaunch(*node->second.origin, replay.open);
    if (IsCommunication(operation)) kernels.push_back(&operation);
  }
  if (launch != nullptr && !(kernels.empty() && replay.numbers.empty())) {
    std::ranges::stable_sort(kernels, {}, &Operation::start);
    const Losses before = losses_;
    const std::vector<NcclRun> runs = FindNcclRuns(kernels);
    KeepCertainNumbers(runs, replay);
    for (const NcclRun& run : runs) Deliver(*launch, run, replay, output);
    if (!window.Contains(launch->Start())) losses_ = before;
  }
}

// The first kernel of a group has all its transfers, and the others were captured from the same
// place. As outside graphs, there is then no telling which served which.
std::vector<GraphJoin::NcclRun> GraphJoin::FindNcclRuns(std::span<const Operation*> kernels) {
  std::vector<NcclRun> runs;
  std::map<const Origin*, uint64_t> without_transfers;
  for (const Operation* kernel : kernels) {
    const Node& node = nodes_.at(kernel->graph_node);
    if (node.transfers.empty()) {
      ++without_transfers[node.origin];
    } else {
      runs.push_back({kernel, &node});
    }
  }
  const auto communicator = [](const NodeTransfer& one) {
    return one.transfer.label->communicator;
  };
  for (NcclRun& run : runs) {
    const std::vector<NodeTransfer>& parts = run.node->transfers;
    run.mixes_communicators =
        std::ranges::adjacent_find(parts, std::not_equal_to(), communicator) != parts.end();
    const auto siblings = without_transfers.find(run.node->origin);
    run.is_in_doubt = run.mixes_communicators || siblings != without_transfers.end();
    if (siblings != without_transfers.end()) siblings->second = 0;
  }
  // The rest were launched by another thread than their calls', or had no payloads.
  for (const auto& [origin, count] : without_transfers) losses_.untimed += count;
  return runs;
}

// NCCL runs the calls of a communicator in order, so the kernels' starts tell their numbers. With
// one missing, or standing for another communicator's, the others' would be wrong.
void GraphJoin::KeepCertainNumbers(std::span<const NcclRun> runs, Replay& replay) {
  std::map<uint64_t, uint64_t> seen;
  std::set<uint64_t> unordered;
  for (const NcclRun& run : runs) {
    for (const NodeTransfer& part : run.node->transfers) {
      ++seen[part.counter];
      if (run.mixes_communicators) unordered.insert(part.counter);
    }
  }
  std::erase_if(replay.numbers, [&](const auto& entry) {
    const auto& [counter, numbers] = entry;
    losses_.untimed += numbers.count - std::min(seen[counter], numbers.count);
    return counter == 0 || seen[counter] != numbers.count || unordered.contains(counter);
  });
}

void GraphJoin::Deliver(const Call& launch, const NcclRun& run, Replay& replay,
                        EventHandler& output) {
  transfers_.clear();
  for (const NodeTransfer& part : run.node->transfers) {
    Transfer& transfer = transfers_.emplace_back(part.transfer);
    transfer.launch_stack = launch.stack;
    const auto numbers = replay.numbers.find(part.counter);
    if (numbers != replay.numbers.end()) transfer.number = numbers->second.next++;
    losses_.untimed += run.is_in_doubt;
    losses_.unnumbered += !run.is_in_doubt && part.counter != 0 && !transfer.number;
  }
  if (run.is_in_doubt) return;
  output.OnCommunication(nccl_kernels_.Of(launch, run.node->origin->stack, run.kernel->start,
                                          run.kernel->end, transfers_));
}

}  // namespace gpuprof
