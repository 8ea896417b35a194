#include "viewer-export/job/matching.h"

#include <fmt/core.h>

#include "viewer-export/base/parallel.h"
#include "viewer-export/job/runs.h"
#include "viewer-export/join/trace_reader.h"

namespace gpuprof {
namespace {

class Matcher : public Observer {
 public:
  Matcher(const Trace& trace, MatchedCalls& matched)
      : trace_(trace), matched_(matched), arrivals_(matched.collectives) {}

  void OnCommunication(const Communication& communication) override {
    const Call& call = communication.call;
    if (call.result != 0) return;
    for (const Transfer& transfer : communication.transfers) {
      if (transfer.IsCollective()) {
        if (transfer.starts && transfer.number) {
          arrivals_.Add(transfer, ArrivalOf(trace_, call, transfer));
          sizes.Add(*transfer.label);
        }
      } else if (const auto message = MessageId::Of(transfer)) {
        AddMessage(*message, call, transfer);
      } else {
        unnumbered += transfer.IsAwaited() && transfer.peer;
      }
    }
  }

  void End() override {
    arrivals_.Flush();
    Store();
  }

  uint64_t unnumbered = 0;
  CommunicatorSizes sizes;

 private:
  static constexpr size_t kMostHeld = 1 << 15;

  void AddMessage(const MessageId& message, const Call& call, const Transfer& transfer) {
    if (!transfer.Arrives() && !transfer.IsAwaited()) return;
    by_peer_[message.peer].push_back(
        {message.AsPeerSeesIt(trace_.process.rank), trace_.clock.ToCommon(call.Start()),
         trace_.clock.ToCommon(call.end), transfer.Arrives(), transfer.IsAwaited()});
    if (++held_ == kMostHeld) Store();
  }

  void Store() {
    for (const auto& [rank, calls] : by_peer_) matched_.messages.Add(rank, calls);
    by_peer_.clear();
    held_ = 0;
  }

  const Trace& trace_;
  MatchedCalls& matched_;
  ArrivalTable::Writer arrivals_;
  std::unordered_map<Rank, std::vector<PeerCall>> by_peer_;
  size_t held_ = 0;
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
  ParallelFor(own.size(), [&](size_t i) {
    Matcher matcher(own[i], *matched);
    ReadTransfers(own[i], matcher);
    const std::lock_guard lock(mutex);
    matched->sizes.Merge(matcher.sizes);
    new_notes.Count(
        NoteKind::kTransfersUnmatched,
        "messages that cannot be matched with their other side, whose waits are not counted",
        matcher.unnumbered, own[i].process.rank);
  });
  team.Pool(matched->collectives);
  team.Pool(matched->sizes);
  team.Pool(new_notes);
  notes.Merge(new_notes);
  NoteInferred(matched->sizes, notes);
  NoteIncomplete(*matched, notes);
  return matched;
}

}  // namespace gpuprof
