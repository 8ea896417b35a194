#include "viewer-export/derive/rank_waits.h"

#include <algorithm>

namespace gpuprof {
namespace {

constexpr int64_t kJitter = 50'000;
constexpr size_t kMostCommunicators = 4096;

}  // namespace

void RankWaits::Begin(const TraceContext& context) {
  trace_ = &context.trace;
  if (job_.matched) arrivals_.emplace(job_.matched->collectives);
}

void RankWaits::ForgetTrace() {
  arrivals_.reset();
  threads_.clear();
  waits_.Clear();
}

// A call that completes a message may also wait for other peers, and so set the thread back.
uint64_t RankWaits::LastSyncs::InStep(const Transfer& transfer) const {
  const auto since = [&](const auto& orders, auto key, uint64_t earlier) {
    const auto found = orders.find(key);
    return std::max(with_all, found == orders.end() ? 0 : found->second - earlier);
  };
  return transfer.IsCollective() ? since(in_communicators, transfer.label->communicator, 0)
                                 : since(with_peers, transfer.peer.value_or(Rank{}), 1);
}

void RankWaits::LastSyncs::Add(const Transfer& awaited, uint32_t members, uint64_t order) {
  if (!awaited.IsCollective()) {
    with_peers[awaited.peer.value_or(Rank{})] = order;
    return;
  }
  if (in_communicators.size() > kMostCommunicators) in_communicators.clear();
  in_communicators[awaited.label->communicator] = order;
  most_members = std::max(most_members, members);
  if (awaited.IsSynchronising() && members == most_members) with_all = order;
}

CommunicatorSizes::Size RankWaits::SizeOf(const Transfer& transfer) const {
  const Label& label = *transfer.label;
  if (!job_.matched) return {label.communicator_size};
  CommunicatorSizes::Size size =
      job_.matched->sizes.Of(label.communicator, label.communicator_size);
  size.is_inferred |= label.unnumbered;
  return size;
}

// The kernels of graphs come after all the others, but a thread's calls must be taken in order.
void RankWaits::OnCommunication(const Communication& communication) {
  if (communication.call.label->api != format::Api::kNccl) return AddInOrder(communication);
  ++kernel_count_;
  uint64_t part = 0;
  for (const Transfer& transfer : communication.transfers) {
    kernel_parts_.Add(
        {communication.call, transfer, communication.called_at, kernel_count_, part++});
  }
}

void RankWaits::AddKernels() {
  std::vector<Transfer> transfers;
  for (kernel_parts_.Sort(); kernel_parts_.Front() != nullptr; transfers.clear()) {
    const KernelPart first = *kernel_parts_.Front();
    for (; const KernelPart* next = kernel_parts_.Front(); kernel_parts_.Pop()) {
      if (next->kernel != first.kernel) break;
      transfers.push_back(next->transfer);
    }
    AddInOrder({first.call, transfers, first.called_at});
  }
}

void RankWaits::AddInOrder(const Communication& communication) {
  const Call& call = communication.call;
  if (call.result != 0) return;
  LastSyncs& thread = threads_[{call.tid, call.label->api}];
  CallWait own{call, ++count_, communication.called_at, LaunchStackOf(communication),
               thread.free_since};
  const auto add_unmatched = [&] {
    CallWait unmatched = own;
    unmatched.is_unmatched = true;
    waits_.Add(unmatched);
  };
  if (call.open) add_unmatched();
  for (const Transfer& transfer : communication.transfers) {
    const CommunicatorSizes::Size size = SizeOf(transfer);
    own.awaited = own.waiting =
        transfer.IsCollective()
            ? Counterpart{{}, size.members, thread.InStep(transfer), size.is_inferred}
            : Counterpart{transfer.peer, 0, thread.InStep(transfer), transfer.label->unnumbered};
    const auto message = MessageId::Of(transfer);
    if (arrivals_ && transfer.IsCollective()) {
      AddCollective(own, transfer);
    } else if (arrivals_ && message) {
      if (transfer.Arrives() || transfer.IsAwaited()) {
        sides_.Add({*message, own, transfer.Arrives(), transfer.IsAwaited()});
      }
    } else if (transfer.IsAwaited() && transfer.label->communicator_size != 1 &&
               (transfer.IsCollective() || transfer.peer ||
                transfer.label->api == format::Api::kNccl || trace_->process.IsImported())) {
      add_unmatched();
    }
  }
  for (const Transfer& transfer : communication.transfers) {
    if (transfer.IsAwaited()) thread.Add(transfer, SizeOf(transfer).members, count_);
  }
  if (communication.transfers.empty() ||
      std::ranges::any_of(communication.transfers, &Transfer::IsAwaited)) {
    thread.free_since = call.label->api == format::Api::kMpi ? call.end : communication.called_at;
  }
}

void RankWaits::AddCollective(CallWait own, const Transfer& collective) {
  const Arrivals all = arrivals_ ? arrivals_->Find(collective) : Arrivals();
  const uint32_t members = std::max(all.members, own.awaited.members);
  own.is_unmatched = collective.IsAwaited() && (all.count == 0 || all.count < members);
  if (all.count != 0) CompareArrivals(own, collective, all);
  if (own.wait != 0 || own.is_notable || own.is_late || own.is_unmatched) {
    waits_.Add(own);
  }
}

void RankWaits::CompareArrivals(CallWait& own, const Transfer& collective,
                                const Arrivals& all) const {
  const bool is_notable = all.last - all.first >= kJitter;
  const CommonTime start = trace_->clock.ToCommon(own.call.Start());
  const CommonTime end = trace_->clock.ToCommon(own.call.end);
  if (all.last_rank == trace_->process.rank) {
    own.is_late = is_notable && collective.starts;
  } else if (collective.IsAwaited()) {
    // A call that returned before the last rank came was not waiting for that one.
    const bool needed_all = all.last <= end || collective.IsSynchronising();
    const CommonTime until = needed_all        ? std::min(all.last, end)
                             : all.root <= end ? all.root
                                               : start;
    if (!needed_all && until <= start) return;
    own.wait = std::max<int64_t>(until - start, 0);
    own.awaited_rank = needed_all ? all.last_rank : collective.peer;
    own.is_notable = is_notable && needed_all;
  }
}

void RankWaits::MatchMessages() {
  sides_.Sort();
  if (sides_.Front() == nullptr) return;
  Sorter<PeerCall, PeerCallOrder> peer_calls;
  job_.matched->messages.Read(trace_->process.rank, [&](std::span<const PeerCall> batch) {
    for (const PeerCall& theirs : batch) peer_calls.Add(theirs);
  });
  peer_calls.Sort();

  while (sides_.Front() != nullptr) {
    const MessageId message = sides_.Front()->message;
    std::optional<PeerCall> arrival, wait;
    for (; peer_calls.Front() != nullptr && peer_calls.Front()->message <= message;
         peer_calls.Pop()) {
      const PeerCall& theirs = *peer_calls.Front();
      if (theirs.message == message && theirs.arrives) arrival = theirs;
      if (theirs.message == message && theirs.waits) wait = theirs;
    }
    for (; sides_.Front() != nullptr && sides_.Front()->message == message; sides_.Pop()) {
      AddMessage(*sides_.Front(), arrival ? &*arrival : nullptr, wait ? &*wait : nullptr);
    }
  }
}

// A send that returned before its receive was posted went ahead without it. A receive cannot have,
// whatever the clocks say.
void RankWaits::AddMessage(const Side& side, const PeerCall* arrival, const PeerCall* wait) {
  CallWait own = side.own;
  const CommonTime start = trace_->clock.ToCommon(own.call.Start());
  const CommonTime end = trace_->clock.ToCommon(own.call.end);
  const bool sends = side.message.is_outgoing;
  if (side.waits && arrival != nullptr && arrival->start > start &&
      (!sends || arrival->start <= end)) {
    own.wait = std::min(arrival->start, end) - start;
    own.awaited_rank = side.message.peer;
    own.is_notable = arrival->start - start >= kJitter;
  }
  own.is_late = side.arrives && wait != nullptr && start - wait->start >= kJitter &&
                (sends || start <= wait->end);
  // A receive with a wildcard is known only by its end.
  own.is_unmatched = side.waits && arrival == nullptr && wait == nullptr;
  if (own.is_unmatched) own.unseen_peer = side.message.peer;
  if (own.wait != 0 || own.is_late || own.is_unmatched) waits_.Add(own);
}

void RankWaits::End() {
  AddKernels();
  kernel_parts_.Clear();
  MatchMessages();
  sides_.Clear();
  waits_.Sort();
}

void RankWaits::ForEach(const std::function<void(const CallWait&)>& visit) const {
  const auto weight = [](const CallWait& e) {
    return std::tuple(e.wait, e.is_notable, e.awaited_rank);
  };
  for (auto reader = waits_.Read(); reader.Front() != nullptr;) {
    CallWait longest = *reader.Front();
    std::optional<CallWait> late, unmatched;
    for (; const CallWait* next = reader.Front(); reader.Pop()) {
      if (next->order != longest.order) break;
      if (weight(*next) > weight(longest)) longest = *next;
      if (next->is_late && !late) late = *next;
      if (next->is_unmatched && !(unmatched && unmatched->unseen_peer)) unmatched = *next;
    }
    if (unmatched) {
      longest.is_unmatched = true;
      longest.unseen_peer = unmatched->unseen_peer;
    }
    if (late) {
      longest.is_late = true;
      longest.waiting = late->waiting;
    }
    // The common clock may run a little faster than the call's own.
    longest.wait = std::min<uint64_t>(longest.wait, longest.call.end - longest.call.Start());
    visit(longest);
  }
}

}  // namespace gpuprof
