#include "viewer-export/derive/rank_waits.h"

#include <algorithm>

#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

constexpr size_t kMostCommunicators = 4096, kMostFoldsInLoop = 1 << 16;

// When the call, or the loop of polls that it ends, began. NCCL's calls come before their kernels.
RunTime WaitsFrom(const RankCall& own) {
  return own.call.label->api == format::Api::kNccl ? own.call.Start()
                                                   : std::min(own.called_at, own.call.Start());
}

}  // namespace

void RankWaits::Begin(const TraceContext& context) {
  trace_ = &context.trace;
  clock_ = ClockCursor(trace_->clock);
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
  RankCall& own = *new (calls_.Room()) RankCall{call, ++count_, communication.called_at,
                                                LaunchStackOf(communication), thread.free_since};
  if (splits_.Any()) own.key = IndexOf(TransferKey::Of(transfers, splits_));
  const bool awaits = std::ranges::any_of(transfers, &Transfer::IsAwaited);
  const bool is_one_sided = std::ranges::any_of(transfers, &Transfer::IsOneSided);
  if (approach.since < call.Start() && (awaits || is_one_sided)) {
    own.called_at = approach.since;
    loops_.AddLoop(thread.loop, own.order, call.Start());
  }
  if (call.open) findings_.Add({.order = own.order, .key = own.key, .is_unmatched = true});
  if (!transfers.empty() && transfers[0].IsLock() && transfers[0].starts)
    thread.before_lock = own.order - 1;
  const CallTimes times{clock_.ToCommon(WaitsFrom(own)), clock_.ToCommon(call.Start()),
                        clock_.ToCommon(call.end)};
  for (const Transfer& transfer : transfers) AddTransfer(own, times, transfer, thread, approach);
  has_windows_ = has_holdups_ && (has_windows_ || mpi::IsWindowCall(call.label->name));
  if (has_windows_ && approach.has_just_returned) {
    may_be_held_up_.Add({call.tid, call.Start(), {.order = own.order, .key = own.key}});
  }

  for (const Transfer& transfer : transfers) {
    if (transfer.IsAwaited()) thread.Add(transfer, SizeOf(transfer).members, count_);
  }
  if (approach.goes_on) return;
  thread.loop.clear();
  if (transfers.empty() || awaits || transfers[0].IsLock()) {
    thread.free_since = is_kernel ? communication.called_at : call.end;
  }
}

void RankWaits::AddTransfer(const RankCall& own, const CallTimes& times, const Transfer& transfer,
                            const Thread& thread, const Presence::Approach& approach) {
  const uint64_t in_step = thread.InStep(transfer);
  uint32_t key = own.key;
  // A call whose transfers are alike keeps its wait in its own row.
  if (splits_.Any()) {
    TransferKey its_key = TransferKey::Of(transfer, splits_);
    if (keys_[own.key].size) its_key.size = keys_[own.key].size;
    key = IndexOf(its_key);
  }
  const auto finding = [&] {
    if (!transfer.IsCollective()) {
      return Finding{own.order, {transfer.peer, 0, transfer.label->unnumbered, in_step}, key};
    }
    const CommunicatorSizes::Size size = SizeOf(transfer);
    return Finding{own.order, {{}, size.members, size.is_inferred, in_step}, key};
  };
  if (has_holdups_ && MayBeHeldUp(transfer)) {
    may_be_held_up_.Add({own.call.tid, own.call.Start(), finding()});
  }
  const auto message = MessageId::Of(transfer);
  if (arrivals_ && transfer.IsCollective()) {
    AddCollective(finding(), times, transfer, approach.has_just_returned);
  } else if (arrivals_ && message) {
    if (transfer.Arrives() || transfer.IsAwaited()) {
      sides_.Add({*message, times, own.order, in_step, key, transfer.label->unnumbered,
                  transfer.Arrives(), transfer.IsAwaited(),
                  approach.has_just_returned && !transfer.Arrives()});
    }
  } else if (transfer.IsAwaited() && transfer.label->communicator_size != 1 &&
             (transfer.IsCollective() || transfer.peer ||
              transfer.label->api == format::Api::kNccl || trace_->process.IsImported())) {
    Finding unmatched = finding();
    unmatched.is_unmatched = true;
    findings_.Add(unmatched);
  }
}

void RankWaits::AddCollective(Finding own, const CallTimes& times, const Transfer& collective,
                              bool has_just_returned) {
  const Arrivals all = arrivals_ && collective.number
                           ? arrivals_->Find(collective.label->communicator, *collective.number)
                           : Arrivals();
  const uint32_t members = std::max(all.members, own.other.members);
  own.is_unmatched = collective.IsAwaited() && (all.count == 0 || all.count < members);
  if (all.count != 0) CompareArrivals(own, times, collective, all);
  if (all.count != 0 && !collective.starts) CompareAbsence(own, times, all, has_just_returned);
  if (own.wait != 0 || own.is_notable || own.is_late || own.is_unmatched) findings_.Add(own);
}

void RankWaits::CompareArrivals(Finding& own, const CallTimes& times, const Transfer& collective,
                                const Arrivals& all) const {
  const bool is_notable = all.last - all.first >= kJitter;
  const CommonTime start = times.since, end = times.end;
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
void RankWaits::CompareAbsence(Finding& own, const CallTimes& times, const Arrivals& all,
                               bool has_just_returned) const {
  if (all.absence.back - all.last < kJitter) return;
  if (all.absent_rank == trace_->process.rank) {
    own.is_late = has_just_returned && all.absence.Exists() &&
                  all.first_to_wait <= all.absence.back - kJitter;
    return;
  }
  const uint64_t time = all.absence.HoldUp(times.since + own.wait, times.end);
  if (time > own.wait) own.awaited_rank = all.absent_rank;
  own.wait += time;
  own.is_notable |= time >= kJitter;
}

void RankWaits::MatchMessages() {
  sides_.Sort();
  if (sides_.Front() == nullptr) return;
  Realignment::Cursor clocks(job_.matched->realignment);
  Sorter<PeerCall, PeerCallOrder> peer_calls;
  job_.matched->messages->ReadSorted(trace_->process.rank, peer_calls, [&](PeerCall& call) {
    clocks.Apply(call.trace, call.start, call.end);
    if (!call.arrives && call.absence.Exists())
      clocks.Apply(call.trace, call.absence.left, call.absence.back);
  });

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
      if (!theirs.arrives && theirs.absence.Exists()) absence = theirs.absence;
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
  Finding own{side.order, {side.message.peer, 0, side.is_inferred, side.in_step}, side.key};
  const auto [since, start, end] = side.times;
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
  own.is_unmatched = own.is_peer_unseen = side.waits && arrival == nullptr && wait == nullptr;
  if (own.wait != 0 || own.is_late || own.is_unmatched) findings_.Add(own);
}

void RankWaits::MatchHoldups() {
  if (!has_holdups_) return;
  Sorter<Holdup> holdups;
  job_.matched->holdups.ReadSorted(trace_->process.rank, holdups);
  may_be_held_up_.Drain([&](const MaybeHeldUp& call) {
    const std::pair key(call.tid, trace_->clock.ToCommon(call.start));
    for (; const Holdup* holdup = holdups.Front(); holdups.Pop()) {
      const std::pair its_key(holdup->tid, holdup->call_start);
      if (its_key > key) break;
      if (its_key < key) continue;
      Finding own = call.finding;
      own.wait = holdup->wait;
      own.is_notable = own.wait != 0;
      own.is_late = own.wait == 0;
      if (own.is_notable) own.awaited_rank = holdup->other;
      if (own.other.members == 0) own.other.peer = holdup->other;
      findings_.Add(own);
    }
  });
}

// A call has waited for the longest of its transfers.
CallWait RankWaits::TakeFindings(const RankCall& call) {
  const auto weight = [](const Finding& e) {
    return std::tuple(e.wait, e.is_notable, e.awaited_rank);
  };
  CallWait own{call};
  Finding longest = *findings_.Front();
  for (; const Finding* next = findings_.Front(); findings_.Pop()) {
    if (next->order != call.order) break;
    if (weight(*next) > weight(longest)) longest = *next;
    if (next->is_late && !std::exchange(own.is_late, true)) own.waiting = next->other;
    own.is_unmatched |= next->is_unmatched;
    if (next->is_peer_unseen && !own.unseen_peer) own.unseen_peer = next->other.peer;
  }
  own.wait = longest.wait;
  own.awaited_rank = longest.awaited_rank;
  own.is_notable = longest.is_notable;
  own.awaited = longest.other;
  own.awaited_key = longest.key;
  // The common clock may run a little faster than the call's own.
  own.wait = std::min<uint64_t>(own.wait, call.call.end - WaitsFrom(call));
  return own;
}

void RankWaits::End() {
  AddKernels();
  kernel_parts_.Clear();
  MatchMessages();
  sides_.Clear();
  MatchHoldups();
  loops_.Finish();
  findings_.Sort();
  calls_.Drain([&](const RankCall& call) {
    const Finding* next = findings_.Front();
    if (next != nullptr && next->order == call.order) waits_.Add(TakeFindings(call));
  });
  findings_.Clear();
  waits_.Sort();
}

void RankWaits::ForEach(const std::function<void(const CallWait&)>& visit,
                        const VisitPolls& visit_polls) const {
  PollLoops::Reader loops(loops_);
  waits_.ForEach([&](const CallWait& kept) {
    const RunTime start = kept.call.Start();
    if (WaitsFrom(kept) == start) return visit(kept);
    CallWait own = kept;
    const RunTime until = WaitsFrom(kept) + kept.wait;
    own.wait = std::max<int64_t>(until - start, 0);
    const auto add_polls = [&](const PolledWait& polled) {
      own.in_polls += polled.inside;
      own.between_polls += polled.between;
      if (visit_polls) visit_polls(own, polled);
    };
    own.called_at = loops.Take(own.order, until, add_polls).value_or(start);
    own.wait += own.in_polls + own.between_polls;
    if (own.wait == 0) own.is_notable = false;
    visit(own);
  });
}

}  // namespace gpuprof
