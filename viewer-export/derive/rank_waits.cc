#include "viewer-export/derive/rank_waits.h"

#include <algorithm>

#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

constexpr size_t kMostCommunicators = 4096, kMostFoldsInLoop = 1 << 16;

// When the call, or the loop of polls that it ends, began. NCCL's calls come before their kernels.
RunTime WaitsFrom(const CallWait& own) {
  return own.call.label->api == format::Api::kNccl ? own.call.Start()
                                                   : std::min(own.called_at, own.call.Start());
}

}  // namespace

void RankWaits::Begin(const TraceContext& context) {
  trace_ = &context.trace;
  if (job_.matched) arrivals_.emplace(job_.matched->collectives);
  has_holdups_ = job_.matched && job_.matched->holdups.Has(trace_->process.rank);
}

void RankWaits::ForgetTrace() {
  arrivals_.reset();
  threads_.clear();
  waits_.Clear();
  loops_ = {};
  keys_.resize(1);
  key_indexes_.clear();
  has_windows_ = false;
}

void RankWaits::KeepKeys(TransferSplits splits) {
  splits_.by_peer |= splits.by_peer;
  splits_.by_size |= splits.by_size;
  splits_.by_communicator |= splits.by_communicator;
}

uint32_t RankWaits::IndexOf(const TransferKey& key) {
  const auto [found, is_new] = key_indexes_.try_emplace(key, keys_.size());
  if (is_new) keys_.push_back(key);
  return found->second;
}

void RankWaits::OnPolls(const Polls& polls) {
  if (!job_.matched) return;
  Thread& thread = threads_[{polls.call.tid, polls.call.label->api}];
  // Of a loop that has run for hours, the start is left out.
  if (!thread.presence.AddPolls(polls.call, trace_->clock) ||
      thread.loop.size() == kMostFoldsInLoop)
    thread.loop.clear();
  thread.loop.push_back(polls);
}

void RankWaits::OnWait(const Wait& wait) {
  if (job_.matched && trace_->survey.may_have_transfers) loops_.AddWait(wait);
}

// A call that completes a message may also wait for other peers, and so set the thread back.
uint64_t RankWaits::LastSyncs::InStep(const Transfer& transfer) const {
  const auto since = [&](const auto& orders, auto key, uint64_t earlier) {
    const auto found = orders.find(key);
    return std::max(with_all, found == orders.end() ? 0 : found->second - earlier);
  };
  if (transfer.IsOneSided()) return std::max(with_all, before_lock);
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
  const std::span<const Transfer> transfers = communication.transfers;
  const bool is_kernel = call.label->api == format::Api::kNccl;
  Thread& thread = threads_[{call.tid, call.label->api}];
  const Presence::Approach approach = is_kernel
                                          ? Presence::Approach{call.Start()}
                                          : thread.presence.AddCall(communication, trace_->clock);
  CallWait own{call, ++count_, communication.called_at, LaunchStackOf(communication),
               thread.free_since};
  if (splits_.Any()) own.key = own.awaited_key = IndexOf(TransferKey::Of(transfers, splits_));
  const bool awaits = std::ranges::any_of(transfers, &Transfer::IsAwaited);
  const bool is_one_sided = std::ranges::any_of(transfers, &Transfer::IsOneSided);
  if (approach.since < call.Start() && (awaits || is_one_sided)) {
    own.called_at = approach.since;
    loops_.AddLoop(thread.loop, own.order, call.Start());
  }
  if (call.open) AddUnmatched(own);
  if (!transfers.empty() && transfers[0].IsLock() && transfers[0].starts)
    thread.before_lock = own.order - 1;
  for (const Transfer& transfer : transfers) AddTransfer(own, transfer, thread, approach);
  has_windows_ = has_holdups_ && (has_windows_ || mpi::IsWindowCall(call.label->name));
  if (has_windows_ && approach.has_just_returned) may_be_held_up_.Add(own);

  for (const Transfer& transfer : transfers) {
    if (transfer.IsAwaited()) thread.Add(transfer, SizeOf(transfer).members, count_);
  }
  if (approach.goes_on) return;
  thread.loop.clear();
  if (transfers.empty() || awaits || transfers[0].IsLock()) {
    thread.free_since = is_kernel ? communication.called_at : call.end;
  }
}

void RankWaits::AddUnmatched(CallWait own) {
  own.is_unmatched = true;
  waits_.Add(own);
}

void RankWaits::AddTransfer(CallWait own, const Transfer& transfer, const Thread& thread,
                            const Presence::Approach& approach) {
  const CommunicatorSizes::Size size = SizeOf(transfer);
  own.awaited = own.waiting =
      transfer.IsCollective()
          ? Counterpart{{}, size.members, thread.InStep(transfer), size.is_inferred}
          : Counterpart{transfer.peer, 0, thread.InStep(transfer), transfer.label->unnumbered};
  // A call whose transfers are alike keeps its wait in its own row.
  if (splits_.Any()) {
    TransferKey key = TransferKey::Of(transfer, splits_);
    if (keys_[own.key].size) key.size = keys_[own.key].size;
    own.awaited_key = IndexOf(key);
  }
  if (has_holdups_ && MayBeHeldUp(transfer)) may_be_held_up_.Add(own);
  const auto message = MessageId::Of(transfer);
  if (arrivals_ && transfer.IsCollective()) {
    AddCollective(own, transfer, approach.has_just_returned);
  } else if (arrivals_ && message) {
    if (transfer.Arrives() || transfer.IsAwaited()) {
      sides_.Add({*message, own, transfer.Arrives(), transfer.IsAwaited(),
                  approach.has_just_returned && !transfer.Arrives()});
    }
  } else if (transfer.IsAwaited() && transfer.label->communicator_size != 1 &&
             (transfer.IsCollective() || transfer.peer ||
              transfer.label->api == format::Api::kNccl || trace_->process.IsImported())) {
    AddUnmatched(own);
  }
}

void RankWaits::AddCollective(CallWait own, const Transfer& collective, bool has_just_returned) {
  const Arrivals all = arrivals_ ? arrivals_->Find(collective) : Arrivals();
  const uint32_t members = std::max(all.members, own.awaited.members);
  own.is_unmatched = collective.IsAwaited() && (all.count == 0 || all.count < members);
  if (all.count != 0) CompareArrivals(own, collective, all);
  if (all.count != 0 && !collective.starts) CompareAbsence(own, all, has_just_returned);
  if (own.wait != 0 || own.is_notable || own.is_late || own.is_unmatched) {
    waits_.Add(own);
  }
}

void RankWaits::CompareArrivals(CallWait& own, const Transfer& collective,
                                const Arrivals& all) const {
  const bool is_notable = all.last - all.first >= kJitter;
  const CommonTime start = trace_->clock.ToCommon(WaitsFrom(own));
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

// A non-blocking collective goes on only while its members are in MPI.
void RankWaits::CompareAbsence(CallWait& own, const Arrivals& all, bool has_just_returned) const {
  if (all.absence.back - all.last < kJitter) return;
  if (all.absent_rank == trace_->process.rank) {
    own.is_late = has_just_returned && all.absence.Exists() &&
                  all.first_to_wait <= all.absence.back - kJitter;
    return;
  }
  const CommonTime start = trace_->clock.ToCommon(WaitsFrom(own));
  const uint64_t time = all.absence.HoldUp(start + own.wait, trace_->clock.ToCommon(own.call.end));
  if (time > own.wait) own.awaited_rank = all.absent_rank;
  own.wait += time;
  own.is_notable |= time >= kJitter;
}

void RankWaits::MatchMessages() {
  sides_.Sort();
  if (sides_.Front() == nullptr) return;
  Sorter<PeerCall, PeerCallOrder> peer_calls;
  job_.matched->messages.ReadSorted(trace_->process.rank, peer_calls);

  while (sides_.Front() != nullptr) {
    const MessageId message = sides_.Front()->message;
    std::optional<PeerCall> arrival, wait;
    Absence absence;
    for (; peer_calls.Front() != nullptr && peer_calls.Front()->message <= message;
         peer_calls.Pop()) {
      const PeerCall& theirs = *peer_calls.Front();
      if (theirs.message != message) continue;
      if (theirs.arrives) arrival = theirs;
      // A probe waits before the receive does.
      if (theirs.waits && (!wait || theirs.start < wait->start)) wait = theirs;
      if (theirs.absence.Exists()) absence = theirs.absence;
    }
    for (; sides_.Front() != nullptr && sides_.Front()->message == message; sides_.Pop()) {
      AddMessage(*sides_.Front(), arrival ? &*arrival : nullptr, wait ? &*wait : nullptr, absence);
    }
  }
}

// A send that returned before its receive was posted went ahead without it. A receive cannot have,
// whatever the clocks say.
void RankWaits::AddMessage(const Side& side, const PeerCall* arrival, const PeerCall* wait,
                           const Absence& absence) {
  CallWait own = side.own;
  const CommonTime since = trace_->clock.ToCommon(WaitsFrom(own));
  const CommonTime start = trace_->clock.ToCommon(own.call.Start());
  const CommonTime end = trace_->clock.ToCommon(own.call.end);
  const bool sends = side.message.is_outgoing;
  if (side.waits && arrival != nullptr && arrival->start > since &&
      (!sends || arrival->start <= end)) {
    own.wait = std::min(arrival->start, end) - since;
    own.awaited_rank = side.message.peer;
    own.is_notable = arrival->start - since >= kJitter;
  }
  const bool was_away_later = arrival == nullptr || absence.back > arrival->start;
  if (side.waits && was_away_later && side.message.peer != trace_->process.rank) {
    const uint64_t time = absence.HoldUp(since + own.wait, end);
    own.wait += time;
    own.is_notable |= time >= kJitter;
    if (time != 0) own.awaited_rank = side.message.peer;
  }
  if (wait != nullptr) {
    const CommonTime waits_since = wait->start - wait->polled;
    if (side.arrives) own.is_late = start - waits_since >= kJitter && (sends || start <= wait->end);
    if (side.has_just_returned)
      own.is_late = Absence{waits_since, since}.HoldUp(waits_since, wait->end) >= kJitter;
  }
  // A receive with a wildcard is known only by its end.
  own.is_unmatched = side.waits && arrival == nullptr && wait == nullptr;
  if (own.is_unmatched) own.unseen_peer = side.message.peer;
  if (own.wait != 0 || own.is_late || own.is_unmatched) waits_.Add(own);
}

void RankWaits::MatchHoldups() {
  if (!has_holdups_) return;
  Sorter<Holdup> holdups;
  job_.matched->holdups.ReadSorted(trace_->process.rank, holdups);
  may_be_held_up_.Drain([&](const CallWait& call) {
    const std::pair key(call.call.tid, trace_->clock.ToCommon(call.call.Start()));
    for (; const Holdup* holdup = holdups.Front(); holdups.Pop()) {
      const std::pair its_key(holdup->tid, holdup->call_start);
      if (its_key > key) break;
      if (its_key < key) continue;
      CallWait own = call;
      own.wait = holdup->wait;
      own.is_notable = own.wait != 0;
      own.is_late = own.wait == 0;
      if (own.is_notable) own.awaited_rank = holdup->other;
      if (own.awaited.members == 0) own.awaited.peer = own.waiting.peer = holdup->other;
      waits_.Add(own);
    }
  });
}

void RankWaits::End() {
  AddKernels();
  kernel_parts_.Clear();
  MatchMessages();
  sides_.Clear();
  MatchHoldups();
  loops_.Finish();
  waits_.Sort();
}

void RankWaits::ForEach(const std::function<void(const CallWait&)>& visit,
                        const VisitPolls& visit_polls) const {
  PollLoops::Reader loops(loops_);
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
    const Call& call = longest.call;
    // The common clock may run a little faster than the call's own.
    const RunTime until = std::min(WaitsFrom(longest) + longest.wait, call.end);
    longest.wait = std::max<int64_t>(until - call.Start(), 0);
    if (WaitsFrom(longest) < call.Start()) {
      longest.called_at = loops
                              .Take(longest.order, until,
                                    [&](const PolledWait& polled) {
                                      longest.in_polls += polled.inside;
                                      longest.between_polls += polled.between;
                                      if (visit_polls) visit_polls(longest, polled);
                                    })
                              .value_or(call.Start());
      longest.wait += longest.in_polls + longest.between_polls;
      if (longest.wait == 0) longest.is_notable = false;
    }
    visit(longest);
  }
}

}  // namespace gpuprof
