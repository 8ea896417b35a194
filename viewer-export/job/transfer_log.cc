#include "viewer-export/job/transfer_log.h"

#include <map>
#include <mutex>

#include "viewer-export/base/parallel.h"

namespace gpuprof {
namespace {

class TransferLogger : public Observer {
 public:
  TransferLogger(const Trace& trace, TraceIndex index, TransferLog& log, TransferLog::OfTrace& own,
                 bool for_matching)
      : trace_(trace),
        index_(index),
        own_(own),
        for_matching_(for_matching),
        messages_(*log.messages),
        steps_(log.holdups, trace, index) {}

  void OnPolls(const Polls& polls) override {
    threads_[polls.call.tid].AddPolls(polls.call, trace_.clock);
  }

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    if (call.result != 0) return;
    const Presence::Approach approach =
        call.label->api == format::Api::kNccl
            ? Presence::Approach{call.Start()}
            : threads_[call.tid].AddCall(communication, trace_.clock);
    if (for_matching_) steps_.Add(communication, approach);
    for (const Transfer& transfer : communication.transfers) {
      const bool completes = transfer.IsAwaited() && transfer.number && !call.open;
      const bool is_meeting = completes && transfer.IsSynchronising() && transfer.starts;
      if (completes && !is_meeting && (transfer.IsSynchronising() || transfer.peer))
        own_.others.Add(call.end);
      if (transfer.IsCollective()) {
        if (transfer.number) AddCollective(call, approach, transfer, completes, is_meeting);
      } else if (for_matching_) {
        AddMessage(call, approach, transfer);
      }
    }
  }

  void End() override {
    messages_.Flush();
    steps_.Flush();
  }

  uint64_t unnumbered = 0;
  CommunicatorSizes sizes;

 private:
  void AddCollective(const Call& call, const Presence::Approach& approach,
                     const Transfer& collective, bool completes, bool is_meeting) {
    const Label& label = *collective.label;
    if (collective.starts) sizes.Add(label);
    own_.collectives.Add(
        {label.communicator, collective.number.value_or(0), trace_.clock.ToCommon(call.Start()),
         trace_.clock.ToCommon(call.end), call.Start() - approach.since,
         collective.starts ? Absence() : approach.absence, label.communicator_size,
         collective.starts, collective.peer == trace_.process.rank, completes, is_meeting});
  }

  void AddMessage(const Call& call, const Presence::Approach& approach, const Transfer& transfer) {
    const auto message = MessageId::Of(transfer);
    if (!message) {
      unnumbered += transfer.IsAwaited() && transfer.peer;
    } else if (transfer.Arrives() || transfer.IsAwaited()) {
      messages_.Add(
          message->peer,
          {message->AsPeerSeesIt(trace_.process.rank), trace_.clock.ToCommon(call.Start()),
           trace_.clock.ToCommon(call.end), transfer.Arrives(), transfer.IsAwaited(), index_,
           call.Start() - approach.since, approach.absence});
    }
  }

  const Trace& trace_;
  TraceIndex index_;
  TransferLog::OfTrace& own_;
  bool for_matching_;
  PeerCalls::Writer messages_;
  HoldupSearch::Writer steps_;
  std::map<Tid, Presence> threads_;
};

}  // namespace

Arrivals CollectiveCall::ArrivalOf(Rank rank) const {
  if (!starts) return {.first_to_wait = start - polled, .absence = absence, .absent_rank = rank};
  Arrivals arrival{
      .first = start, .last = start, .last_rank = rank, .count = 1, .members = members};
  if (is_root) arrival.root = start;
  if (completes) arrival.first_to_leave = end;
  return arrival;
}

TransferLog::TransferLog(Traces all, const std::vector<bool>& is_own, bool for_matching)
    : traces(all.size()), holdups(all) {
  for (const Trace& trace : all) run_starts.push_back(trace.clock.run_start);
  const auto store = std::make_shared<SpillBuffer>();
  std::mutex mutex;
  ParallelFor(all.size(), [&](size_t i) {
    if (!is_own[i]) return;
    OfTrace& own = traces[i].emplace(OfTrace{Tape<CollectiveCall>(store)});
    TransferLogger logger(all[i], static_cast<TraceIndex>(i), *this, own, for_matching);
    own.gpus = ReadTransfers(all[i], logger).gpus;
    own.collectives.Finish();
    const std::lock_guard lock(mutex);
    sizes.Merge(logger.sizes);
    notes.Count(
        NoteKind::kTransfersUnmatched,
        "messages that cannot be matched with their other side, whose waits are not counted",
        logger.unnumbered, all[i].process.rank);
  });
}

TraceTotals ReadTransfers(const Trace& trace, Observer& observer) {
  if (!trace.survey.may_have_transfers) return {};
  Notes said_by_the_last_pass;
  return ReadTrace(trace, {.communication_only = true}, observer, said_by_the_last_pass);
}

}  // namespace gpuprof
