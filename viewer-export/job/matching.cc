#include "viewer-export/job/matching.h"

#include <fmt/core.h>

#include "viewer-export/base/parallel.h"
#include "viewer-export/input/gprof/survey.h"
#include "viewer-export/join/trace_reader.h"

namespace gpuprof {
namespace {

class Matcher : public Observer {
 public:
  Matcher(const TraceFile& trace, MatchedCalls& matched)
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
        Send(*message, call, transfer);
      } else {
        unnumbered += transfer.IsAwaited() && transfer.peer;
      }
    }
  }

  void End() override {
    arrivals_.Flush();
    Post();
  }

  uint64_t unnumbered = 0;
  CommunicatorSizes sizes;

 private:
  static constexpr size_t kMostHeld = 1 << 15;

  void Send(const MessageId& message, const Call& call, const Transfer& transfer) {
    if (!transfer.Arrives() && !transfer.IsAwaited()) return;
    outbox_[message.peer].push_back(
        {message.AsPeerSeesIt(trace_.process.rank), trace_.OnCommonClock(call.Start()),
         trace_.OnCommonClock(call.end), transfer.Arrives(), transfer.IsAwaited()});
    if (++held_ == kMostHeld) Post();
  }

  void Post() {
    for (const auto& [rank, letters] : outbox_) matched_.messages.Post(rank, letters);
    outbox_.clear();
    held_ = 0;
  }

  const TraceFile& trace_;
  MatchedCalls& matched_;
  ArrivalTable::Writer arrivals_;
  std::unordered_map<uint32_t, std::vector<Letter>> outbox_;
  size_t held_ = 0;
};

void NoteInferred(const CommunicatorSizes& sizes, Notes& notes) {
  const uint64_t count = sizes.InferredCount();
  if (count == 0) return;
  notes.Add(fmt::format(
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
  notes.Add(fmt::format(
      "{} of {} collectives are not in the traces of all their members, and waiting for those "
      "members is not counted",
      incomplete, all));
}

}  // namespace

void ReadTransfers(const TraceFile& trace, Observer& observer) {
  if (!HoldsTransfers(trace)) return;
  Symbolizer unused;
  Notes said_by_the_last_pass;
  ReadTrace(trace, {.symbolizer = unused, .communication_only = true}, {&observer},
            said_by_the_last_pass);
}

Arrivals ArrivalOf(const TraceFile& trace, const Call& call, const Transfer& collective) {
  const int64_t time = trace.OnCommonClock(call.Start());
  Arrivals arrival{.first = time,
                   .last = time,
                   .last_rank = trace.process.rank,
                   .count = 1,
                   .members = collective.label->communicator_size};
  if (collective.peer == trace.process.rank) arrival.root = time;
  if (collective.IsAwaited() && !call.open) arrival.first_to_leave = trace.OnCommonClock(call.end);
  return arrival;
}

std::shared_ptr<MatchedCalls> MatchCalls(std::span<TraceFile> traces, Notes& notes, Team& team) {
  if (traces.empty() || traces.front().process.rank == traces.back().process.rank) return nullptr;
  auto matched = std::make_shared<MatchedCalls>();
  std::mutex mutex;
  const std::span<const TraceFile> own = OwnShare(traces, team);
  Notes new_notes;
  ParallelFor(own.size(), [&](size_t i) {
    Matcher matcher(own[i], *matched);
    ReadTransfers(own[i], matcher);
    const std::lock_guard lock(mutex);
    matched->sizes.Merge(matcher.sizes);
    new_notes.Count(
        "messages that cannot be matched with their other side, whose waits are not counted",
        matcher.unnumbered, own[i].process.rank);
  });
  team.Pool(matched->collectives);
  team.Pool(matched->sizes);
  team.Pool(new_notes);
  notes.Merge(new_notes);
  NoteInferred(matched->sizes, notes);
  NoteIncomplete(*matched, notes);
  for (TraceFile& trace : traces) trace.matched = matched;
  return matched;
}

}  // namespace gpuprof
