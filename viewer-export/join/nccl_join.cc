#include "viewer-export/join/nccl_join.h"

#include <algorithm>

#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

using format::Kind;

constexpr size_t kLargestGroup = 1 << 16;

// NCCL launches no kernel of its own for the rest.
bool NeedsKernel(const Transfer& transfer) {
  return !transfer.IsCollective() ||
         (transfer.bytes != 0 && transfer.label->communicator_size != 1);
}

}  // namespace

void NcclJoin::Follow(const Event& event) {
  const Label& label = *event.label;
  if (event.kind == Kind::kTransferStart) {
    if (label.api == format::Api::kNccl) Ask(event);
    return;
  }
  const auto found = threads_.find(event.tid);
  if (found == threads_.end()) return;
  Thread& thread = found->second;
  if (event.kind == Kind::kThreadEnd || event.kind == Kind::kGap) {
    GiveUp(thread);
    threads_.erase(found);
  } else if (event.kind == Kind::kRangePush && Follows(label) && thread.is_launching) {
    ++thread.inner_ranges;
  } else if (event.kind == Kind::kRangePop && Follows(label) && thread.inner_ranges != 0) {
    --thread.inner_ranges;
  } else if (event.kind == Kind::kRangePush && Follows(label)) {
    const std::string_view name = label.name.View();
    if (name == "ncclGroupStart") ++thread.open_groups;
    if (name == "ncclGroupEnd" || name == "ncclGroupSimulateEnd") {
      thread.is_launching = --thread.open_groups == 0;
    }
  } else if (event.kind == Kind::kRangePop && Follows(label)) {
    thread.latest.reset();
    if (!thread.is_launching) return;
    Settle(thread);
    threads_.erase(found);
  }
}

void NcclJoin::Ask(const Event& event) {
  Thread& thread = threads_[event.tid];
  thread.open_groups = event.Get(format::Field::kCount);
  // Transfers that still wait for a launch are left from a group whose end was not recorded.
  if (thread.open_groups == 0 || thread.is_launching) GiveUp(thread);
  thread.is_launching = thread.open_groups == 0;
  thread.latest = {Transfer::Of(event), event.time};
  if (!NeedsKernel(thread.latest->transfer)) return;
  if (thread.unlaunched.size() < kLargestGroup) {
    thread.unlaunched.push_back(*thread.latest);
  } else {
    unjoined_ += window_.Contains(event.time);
    thread.has_other_launches = true;
  }
}

void NcclJoin::Add(const Call& call) {
  traces_cuda_ = true;
  if (threads_.empty() || call.label->role != format::Role::kLaunch) return;
  // With this kernel, a communicator of one rank scales its data.
  if (call.label->kernel.View().find("oneRankReduce") != std::string_view::npos) return;
  const auto found = threads_.find(call.tid);
  if (found == threads_.end() || !found->second.is_launching) return;
  Thread& thread = found->second;
  if (thread.launch && thread.launch->correlation != call.correlation) {
    thread.has_other_launches = true;
  }
  thread.launch = call;
  if (call.label->captured && thread.latest) thread.latest->transfer.number.reset();
}

void NcclJoin::Add(const Operation& operation) {
  if (operation.graph_node == GraphNodeId::kNone && IsCommunication(operation)) {
    ++kernel_count_;
    kernels_.Add({operation.correlation, operation.start, operation.end});
  }
}

// With several kernels, or several communicators, there is no telling which served which.
void NcclJoin::Settle(Thread& thread) {
  if (thread.launch && thread.launch->label->captured) return;  // GraphJoin has the replays.
  if (!thread.launch) {
    std::erase_if(thread.unlaunched, [&](const Request& request) {
      const Transfer& transfer = request.transfer;
      const bool may_be_alone = transfer.IsCollective() && transfer.label->communicator_size == 0;
      maybe_alone_ += may_be_alone && window_.Contains(request.time);
      return may_be_alone;
    });
  }
  const auto communicator = [](const Request& r) { return r.transfer.label->communicator; };
  if (!thread.launch || thread.has_other_launches ||
      std::ranges::adjacent_find(thread.unlaunched, std::not_equal_to(), communicator) !=
          thread.unlaunched.end()) {
    return GiveUp(thread);
  }
  // The end of a call from an earlier capture was not recorded.
  if (!thread.unlaunched.empty() &&
      captures_.EndAround(thread.unlaunched.front().time) < thread.launch->Start()) {
    return GiveUp(thread);
  }
  for (const Request& request : thread.unlaunched) {
    launched_.Add({*thread.launch, request, ++count_});
  }
}

void NcclJoin::GiveUp(Thread& thread) {
  for (const Request& request : thread.unlaunched) unjoined_ += window_.Contains(request.time);
  thread = {.open_groups = thread.open_groups};
}

void NcclJoin::OnLostEvents() {
  for (auto& [tid, thread] : threads_) GiveUp(thread);
  threads_.clear();
}

const Transfer* NcclJoin::TransferOf(const Range& range) const {
  if (threads_.empty() || !Follows(*range.annotation.label)) return nullptr;
  const auto found = threads_.find(range.tid);
  if (found == threads_.end()) return nullptr;
  const std::optional<Request>& latest = found->second.latest;
  const bool is_its = latest && latest->transfer.label->name == range.annotation.label->name;
  return is_its ? &latest->transfer : nullptr;
}

NcclJoin::Losses NcclJoin::Finish(EventHandler& output) {
  OnLostEvents();
  launched_.Sort();
  kernels_.Sort();
  std::vector<Transfer> transfers;
  uint64_t joined_kernels = 0;
  while (launched_.Front() != nullptr) {
    const Call call = launched_.Front()->launch;
    transfers.clear();
    for (; const Launched* next = launched_.Front(); launched_.Pop()) {
      if (next->launch.correlation != call.correlation) break;
      Transfer& transfer = transfers.emplace_back(next->request.transfer);
      transfer.starts = !transfer.IsReceive();  // A receive counts where it ends.
    }
    while (kernels_.Front() != nullptr && kernels_.Front()->correlation < call.correlation) {
      kernels_.Pop();
    }
    const Kernel* kernel = kernels_.Front();
    if (kernel == nullptr || kernel->correlation != call.correlation) {
      if (window_.Contains(call.Start())) unjoined_ += transfers.size();
      continue;
    }
    ++joined_kernels;
    output.OnCommunication(
        nccl_kernels_.Of(call, call.stack, kernel->start, kernel->end, transfers));
  }
  // If every kernel has its calls, then those that launched none needed none.
  return {unjoined_ + (traces_cuda_ && joined_kernels == kernel_count_ ? 0 : maybe_alone_)};
}

}  // namespace gpuprof
