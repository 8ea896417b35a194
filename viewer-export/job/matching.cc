#include "viewer-export/job/matching.h"

#include <fmt/core.h>

#include "viewer-export/base/parallel.h"

namespace gpuprof {
namespace {

void AddArrivals(const Tape<CollectiveCall>& calls, TraceIndex trace, Rank rank,
                 MatchedCalls& matched) {
  ArrivalTable::Writer arrivals(matched.collectives);
  Realignment::Cursor clocks(matched.realignment);
  calls.ForEach([&](CollectiveCall call) {
    clocks.Apply(trace, call.start, call.end);
    if (call.absence.Exists()) clocks.Apply(trace, call.absence.left, call.absence.back);
    arrivals.Add(call.communicator, call.number, call.ArrivalOf(rank));
  });
  arrivals.Flush();
}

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

std::unique_ptr<MatchedCalls> MatchCalls(Traces traces, TransferLog& log, Notes& notes,
                                         Team& team) {
  auto matched = std::make_unique<MatchedCalls>();
  matched->realignment = Realignment(traces, log.run_starts);
  matched->messages = std::move(log.messages);
  matched->sizes = log.sizes;
  ParallelFor(traces.size(), [&](size_t i) {
    if (const auto& own = log.traces[i])
      AddArrivals(own->collectives, static_cast<TraceIndex>(i), traces[i].process.rank, *matched);
  });
  log.holdups.Finish(matched->realignment, matched->holdups, team);
  team.Pool(matched->collectives);
  team.Pool(matched->sizes);
  team.Pool(log.notes);
  notes.Merge(log.notes);
  NoteInferred(matched->sizes, notes);
  NoteIncomplete(*matched, notes);
  return matched;
}

}  // namespace gpuprof
