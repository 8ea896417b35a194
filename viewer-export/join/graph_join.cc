#include "viewer-export/join/graph_join.h"

#include <algorithm>

#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

using format::DefinitionField;
using format::Kind;
using format::NodeField;
using format::ReplayField;

std::optional<uint64_t> Optional(const Event& event, format::AnyField auto field) {
  return event.Has(field) ? std::optional(event.Get(field)) : std::nullopt;
}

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
    open.stack = event.Get(format::Field::kStack);
    has_origins_ = true;
  }
  changes_.Add({.call = is_node ? event.Get(NodeField::kCall) : event.Get(format::Field::kId),
                .kind = event.kind,
                .scope = event.Get(DefinitionField::kScope),
                .node = event.Get(DefinitionField::kKey),
                .origin = &*origins_.insert(std::move(open)).first});
}

void GraphJoin::Add(const Event& event) {
  if (event.kind == Kind::kReplayNumbers) {
    return changes_.Add({.call = event.Get(ReplayField::kCall),
                         .kind = event.kind,
                         .counter = event.Get(ReplayField::kCounter),
                         .first = event.Get(ReplayField::kFirst),
                         .count = event.Get(ReplayField::kCount)});
  }
  Change change{.call = event.Get(NodeField::kCall),
                .kind = event.kind,
                .scope = event.Get(DefinitionField::kScope),
                .node = event.Get(DefinitionField::kKey),
                .original = event.Get(NodeField::kOriginal),
                .counter = event.Get(NodeField::kCounter)};
  if (event.kind == Kind::kNodeTransfer) {
    change.transfer = {.label = event.label,
                       .peer = Optional(event, NodeField::kPeer),
                       .bytes = event.Get(NodeField::kBytes)};
    change.transfer.starts = !change.transfer.IsReceive();  // A receive counts where it ends.
  }
  changes_.Add(change);
}

GraphJoin::Node& GraphJoin::NodeIn(uint64_t scope, uint64_t id) {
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
    for (const uint64_t id : scopes_[change.scope]) {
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

void GraphJoin::Join(uint64_t correlation, const Call* launch, std::span<Operation> operations,
                     Window window, Observer& output) {
  Replay replay, earlier;
  for (; const Change* change = changes_.Front(); changes_.Pop()) {
    if (change->call > correlation) break;
    Apply(*change, change->call == correlation ? replay : earlier);
  }
  std::vector<const Operation*> kernels;
  for (Operation& operation : operations) {
    if (operation.graph_node == 0 || !has_origins_) continue;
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
    const std::vector<Carrier> carriers = FindCarriers(kernels);
    KeepCertainNumbers(carriers, replay);
    for (const Carrier& carrier : carriers) Deliver(*launch, carrier, replay, output);
    if (!window.Contains(launch->Start())) losses_ = before;
  }
}

// The first kernel of a group has all its transfers, and the others were captured from the same
// place. As outside graphs, there is then no telling which served which.
std::vector<GraphJoin::Carrier> GraphJoin::FindCarriers(std::span<const Operation*> kernels) {
  std::vector<Carrier> carriers;
  std::map<const Origin*, uint64_t> without_transfers;
  for (const Operation* kernel : kernels) {
    const Node& node = nodes_.at(kernel->graph_node);
    if (node.transfers.empty()) {
      ++without_transfers[node.origin];
    } else {
      carriers.push_back({kernel, &node});
    }
  }
  const auto communicator = [](const NodeTransfer& one) {
    return one.transfer.label->communicator;
  };
  for (Carrier& carrier : carriers) {
    const std::vector<NodeTransfer>& parts = carrier.node->transfers;
    carrier.mixes_communicators =
        std::ranges::adjacent_find(parts, std::not_equal_to(), communicator) != parts.end();
    const auto siblings = without_transfers.find(carrier.node->origin);
    carrier.is_in_doubt = carrier.mixes_communicators || siblings != without_transfers.end();
    if (siblings != without_transfers.end()) siblings->second = 0;
  }
  // The rest were launched by another thread than their calls', or had no payloads.
  for (const auto& [origin, count] : without_transfers) losses_.untimed += count;
  return carriers;
}

// NCCL runs the calls of a communicator in order, so the kernels' starts tell their numbers. With
// one missing, or standing for another communicator's, the others' would be wrong.
void GraphJoin::KeepCertainNumbers(std::span<const Carrier> carriers, Replay& replay) {
  std::map<uint64_t, uint64_t> seen;
  std::set<uint64_t> unordered;
  for (const Carrier& carrier : carriers) {
    for (const NodeTransfer& part : carrier.node->transfers) {
      ++seen[part.counter];
      if (carrier.mixes_communicators) unordered.insert(part.counter);
    }
  }
  std::erase_if(replay.numbers, [&](const auto& entry) {
    const auto& [counter, numbers] = entry;
    losses_.untimed += numbers.count - std::min(seen[counter], numbers.count);
    return counter == 0 || seen[counter] != numbers.count || unordered.contains(counter);
  });
}

void GraphJoin::Deliver(const Call& launch, const Carrier& carrier, Replay& replay,
                        Observer& output) {
  Call call = launch;
  call.label = carrier.node->transfers.front().transfer.label;
  transfers_.clear();
  for (const NodeTransfer& part : carrier.node->transfers) {
    Transfer& transfer = transfers_.emplace_back(part.transfer);
    transfer.launch_stack = launch.stack;
    const auto numbers = replay.numbers.find(part.counter);
    if (numbers != replay.numbers.end()) transfer.number = numbers->second.next++;
    if (transfer.label->name != call.label->name) call.label = &group_;
    losses_.untimed += carrier.is_in_doubt;
    losses_.unnumbered += !carrier.is_in_doubt && part.counter != 0 && !transfer.number;
  }
  if (carrier.is_in_doubt) return;
  call.stack = carrier.node->origin->stack;
  call.begin.time = carrier.kernel->start;
  call.end = carrier.kernel->end;
  call.self = call.end - call.Start();
  output.OnCommunication({call, transfers_, launch.Start()});
}

}  // namespace gpuprof
