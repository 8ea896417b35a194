#include "viewer-export/derive/rank_waits.h"

#include <algorithm>

namespace gpuprof {
namespace {

constexpr int64_t kJitter = 50'000;
constexpr size_t kMostCommunicators = 4096;

}  // namespace

RankWaits::Subscription::Subscription(const TraceContext& trace, Deliver deliver)
    : is_first_(!trace.waits) {
  if (is_first_) trace.waits = std::make_shared<RankWaits>(trace.file);
  waits_ = trace.waits.get();
  waits_->subscribers_.push_back(std::move(deliver));
}

RankWaits::RankWaits(const TraceFile& trace) : trace_(trace) {
  if (trace.matched) arrivals_.emplace(trace.matched->collectives);
}

// A call that completes a message may also wait for other peers, and so set the thread back.
uint64_t RankWaits::Meetings::InStep(const Transfer& transfer) const {
  const bool is_message = !transfer.IsCollective();
  const auto& orders = is_message ? with_peers : in_communicators;
  const auto found =
      orders.find(is_message ? transfer.peer.value_or(0) : transfer.label->communicator);
  return std::max(with_all, found == orders.end() ? 0 : found->second - is_message);
}

void RankWaits::Meetings::Add(const Transfer& awaited, uint32_t members, uint64_t order) {
  if (!awaited.IsCollective()) {
    with_peers[awaited.peer.value_or(0)] = order;
    return;
  }
  if (in_communicators.size() > kMostCommunicators) in_communicators.clear();
  in_communicators[awaited.label->communicator] = order;
  most_members = std::max(most_members, members);
  if (awaited.IsSynchronising() && members == most_members) with_all = order;
}

CommunicatorSizes::Size RankWaits::SizeOf(const Transfer& transfer) const {
  const Label& label = *transfer.label;
  if (!trace_.matched) return {label.communicator_size};
  return trace_.matched->sizes.Of(label.communicator, label.communicator_size);
}

// The kernels of graphs come after all the others, but a thread's calls must be taken in order.
void RankWaits::Add(const Communication& communication) {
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
  Meetings& thread = threads_[{call.tid, call.label->api}];
  Encounter encounter{call, ++count_, communication.called_at, LaunchStackOf(communication),
                      thread.free_since};
  const auto add_unmatched = [&] {
    Encounter unmatched = encounter;
    unmatched.is_unmatched = true;
    encounters_.Add(unmatched);
  };
  if (call.open) add_unmatched();
  for (const Transfer& transfer : communication.transfers) {
    const CommunicatorSizes::Size size = SizeOf(transfer);
    encounter.awaited = encounter.waiting =
        transfer.IsCollective()
            ? Counterpart{{}, size.members, thread.InStep(transfer), size.is_inferred}
            : Counterpart{transfer.peer, 0, thread.InStep(transfer)};
    const auto message = MessageId::Of(transfer);
    if (arrivals_ && transfer.IsCollective()) {
      AddCollective(encounter, transfer);
    } else if (arrivals_ && message) {
      if (transfer.Arrives() || transfer.IsAwaited()) {
        sides_.Add({*message, encounter, transfer.Arrives(), transfer.IsAwaited()});
      }
    } else if (transfer.IsAwaited() && transfer.label->communicator_size != 1 &&
               (transfer.IsCollective() || transfer.peer ||
                transfer.label->api == format::Api::kNccl)) {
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

void RankWaits::AddCollective(Encounter encounter, const Transfer& collective) {
  const Arrivals all = arrivals_ ? arrivals_->Find(collective) : Arrivals();
  const uint32_t members = std::max(all.members, encounter.awaited.members);
  encounter.is_unmatched = collective.IsAwaited() && (all.count == 0 || all.count < members);
  if (all.count != 0) CompareArrivals(encounter, collective, all);
  if (encounter.wait != 0 || encounter.is_notable || encounter.is_late || encounter.is_unmatched) {
    encounters_.Add(encounter);
  }
}

void RankWaits::CompareArrivals(Encounter& encounter, const Transfer& collective,
                                const Arrivals& all) const {
  const bool is_notable = all.last - all.first >= kJitter;
  const int64_t start = trace_.OnCommonClock(encounter.call.Start());
  const int64_t end = trace_.OnCommonClock(encounter.call.end);
  if (all.last_rank == trace_.process.rank) {
    encounter.is_late = is_notable && collective.starts;
  } else if (collective.IsAwaited()) {
    // A call that returned before the last rank came was not waiting for that one.
    const bool needed_all = all.last <= end || collective.IsSynchronising();
    const int64_t until = needed_all ? std::min(all.last, end) : all.root <= end ? all.root : start;
    if (!needed_all && until <= start) return;
    encounter.wait = std::max<int64_t>(until - start, 0);
    encounter.awaited_rank = needed_all ? all.last_rank : collective.peer;
    encounter.is_notable = is_notable && needed_all;
  }
}

void RankWaits::MatchMessages() {
  sides_.Sort();
  if (sides_.Front() == nullptr) return;
  Sorter<Letter, LetterOrder> letters;
  trace_.matched->messages.Read(trace_.process.rank, [&](std::span<const Letter> batch) {
    for (const Letter& letter : batch) letters.Add(letter);
  });
  letters.Sort();

  while (sides_.Front() != nullptr) {
    const MessageId message = sides_.Front()->message;
    std::optional<Letter> arrival, wait;
    for (; letters.Front() != nullptr && letters.Front()->message <= message; letters.Pop()) {
      const Letter& letter = *letters.Front();
      if (letter.message == message && letter.arrives) arrival = letter;
      if (letter.message == message && letter.waits) wait = letter;
    }
    for (; sides_.Front() != nullptr && sides_.Front()->message == message; sides_.Pop()) {
      AddMessage(*sides_.Front(), arrival ? &*arrival : nullptr, wait ? &*wait : nullptr);
    }
  }
}

// A send that returned before its receive was posted went ahead without it. A receive cannot have,
// whatever the clocks say.
void RankWaits::AddMessage(const Side& side, const Letter* arrival, const Letter* wait) {
  Encounter encounter = side.encounter;
  const int64_t start = trace_.OnCommonClock(encounter.call.Start());
  const int64_t end = trace_.OnCommonClock(encounter.call.end);
  const bool sends = side.message.is_outgoing;
  if (side.waits && arrival != nullptr && arrival->start > start &&
      (!sends || arrival->start <= end)) {
    encounter.wait = std::min(arrival->start, end) - start;
    encounter.awaited_rank = side.message.peer;
    encounter.is_notable = arrival->start - start >= kJitter;
  }
  encounter.is_late = side.arrives && wait != nullptr && start - wait->start >= kJitter &&
                      (sends || start <= wait->end);
  // A receive with a wildcard is known only by its end.
  encounter.is_unmatched = side.waits && arrival == nullptr && wait == nullptr;
  if (encounter.is_unmatched) encounter.unseen_peer = side.message.peer;
  if (encounter.wait != 0 || encounter.is_late || encounter.is_unmatched)
    encounters_.Add(encounter);
}

void RankWaits::Finish() {
  if (subscribers_.empty()) return;
  AddKernels();
  MatchMessages();
  const auto weight = [](const Encounter& e) {
    return std::tuple(e.wait, e.is_notable, e.awaited_rank);
  };
  for (encounters_.Sort(); encounters_.Front() != nullptr;) {
    Encounter longest = *encounters_.Front();
    std::optional<Encounter> late, unmatched;
    for (; const Encounter* next = encounters_.Front(); encounters_.Pop()) {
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
    for (const Deliver& deliver : subscribers_) deliver(longest);
  }
  subscribers_.clear();
}

}  // namespace gpuprof
