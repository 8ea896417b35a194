#include "viewer-export/job/matching.h"

#include <fmt/core.h>

#include "viewer-export/base/parallel.h"
#include "viewer-export/job/runs.h"
#include "viewer-export/join/trace_reader.h"

namespace gpuprof {
namespace {

class Matcher : public Observer {
 public:
  Matcher(const Trace& trace, MatchedCalls& matched, HoldupSearch& search)
      : trace_(trace),
        arrivals_(matched.collectives),
        messages_(matched.messages),
        steps_(search, trace) {}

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
    steps_.Add(communication, approach);
    for (const Transfer& transfer : communication.transfers) {
      if (transfer.IsCollective()) {
        if (transfer.number) AddCollective(call, approach, transfer);
      } else if (const auto message = MessageId::Of(transfer)) {
        AddMessage(*message, call, approach, transfer);
      } else {
        unnumbered += transfer.IsAwaited() && transfer.peer;
      }
    }
  }

  void End() override {
    arrivals_.Flush();
    messages_.Flush();
    steps_.Flush();
  }

  uint64_t unnumbered = 0;
  CommunicatorSizes sizes;

 private:
  void AddCollective(const Call& call, const Presence::Approach& approach,
                     const Transfer& collective) {
    if (collective.starts) {
      arrivals_.Add(collective, ArrivalOf(trace_, call, collective));
      return sizes.Add(*collective.label);
    }
    arrivals_.Add(collective, {.first_to_wait = trace_.clock.ToCommon(approach.since),
                               .absence = approach.absence,
                               .absent_rank = trace_.process.rank});
  }

  void AddMessage(const MessageId& message, const Call& call, const Presence::Approach& approach,
                  const Transfer& transfer) {
    if (!transfer.Arrives() && !transfer.IsAwaited()) return;
    messages_.Add(
        message.peer,
        {message.AsPeerSeesIt(trace_.process.rank), trace_.clock.ToCommon(call.Start()),
         trace_.clock.ToCommon(call.end), transfer.Arrives(), transfer.IsAwaited(),
         call.Start() - approach.since, transfer.Arrives() ? Absence() : approach.absence});
  }

  const Trace& trace_;
  ArrivalTable::Writer arrivals_;
  PeerCalls::Writer messages_;
  HoldupSearch::Writer steps_;
  std::unordered_map<Tid, Presence> threads_;
};

void NoteInferred(const CommunicatorSizes& sizes, Notes& notes) {
  const uint64_t count = sizes.InferredCount();
  if (count == 0) return;
  notes.Add(
      NoteKind::kCommunicatorSizeInferred,
      fmt::format(
          "NCCL communicators whose size is inferred from the ranks that were seen to use them, so "
          "that waiting for any other member is missed (see `inferred_wait_ns`): {}",
          count));
}

void NoteIncomplete(const MatchedCalls& matched, Notes& notes) {
  uint64_t all = 0, incomplete = 0;
  matched.collectives.ForEachPage([&](ArrivalTable::PageId id, const ArrivalTable::Page& page) {
    for (const Arrivals& arrivals : page) {
      if (arrivals.count == 0) continue;
      ++all;
      incomplete += arrivals.count < matched.sizes.Of(id.first, arrivals.members).members;
    }
  });
  if (incomplete == 0) return;
  notes.Add(
      NoteKind::kTransfersUnmatched,
      fmt::format(
          "{} of {} collectives are not in the traces of all their members, and waiting for those "
          "members is not counted",
          incomplete, all));
}

}  // namespace

void ReadTransfers(const Trace& trace, Observer& observer) {
  if (!trace.survey.may_have_transfers) return;
  Notes said_by_the_last_pass;
  ReadTrace(trace, {.communication_only = true}, observer, said_by_the_last_pass);
}

Arrivals ArrivalOf(const Trace& trace, const Call& call, const Transfer& collective) {
  const CommonTime time = trace.clock.ToCommon(call.Start());
  Arrivals arrival{.first = time,
                   .last = time,
                   .last_rank = trace.process.rank,
                   .count = 1,
                   .members = collective.label->communicator_size};
  if (collective.peer == trace.process.rank) arrival.root = time;
  if (collective.IsAwaited() && !call.open) arrival.first_to_leave = trace.clock.ToCommon(call.end);
  return arrival;
}

std::unique_ptr<MatchedCalls> MatchCalls(Traces traces, Notes& notes, Team& team) {
  auto matched = std::make_unique<MatchedCalls>();
  std::mutex mutex;
  const Traces own = OwnShare(traces, team);
  Notes new_notes;
  HoldupSearch search(traces);
  ParallelFor(own.size(), [&](size_t i) {
    Matcher matcher(own[i], *matched, search);
    ReadTransfers(own[i], matcher);
    const std::lock_guard lock(mutex);
    matched->sizes.Merge(matcher.sizes);
    new_notes.Count(
        NoteKind::kTransfersUnmatched,
        "messages that cannot be matched with their other side, whose waits are not counted",
        matcher.unnumbered, own[i].process.rank);
  });
  search.Finish(matched->holdups, team);
  team.Pool(matched->collectives);
  team.Pool(matched->sizes);
  team.Pool(new_notes);
  notes.Merge(new_notes);
  NoteInferred(matched->sizes, notes);
  NoteIncomplete(*matched, notes);
  return matched;
}

}  // namespace gpuprof
