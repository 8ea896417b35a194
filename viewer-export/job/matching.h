// The first pass of the reports that compare ranks.
#pragma once

#include <memory>
#include <span>

#include "viewer-export/job/arrivals.h"
#include "viewer-export/job/communicator_sizes.h"
#include "viewer-export/job/peer_calls.h"
#include "viewer-export/base/notes.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

// Its times are on the common clock.
struct MatchedCalls {
  ArrivalTable collectives;
  CommunicatorSizes sizes;
  Mailboxes messages;
};

// Gives each of a run's traces the MatchedCalls of them all. Clocks must have been aligned.
// In a team, the messages must then be delivered. Returns null for a single rank.
std::shared_ptr<MatchedCalls> MatchCalls(std::span<TraceFile> traces, Notes& notes,
                                         Team& team = Team::Alone());

// Shows all of a trace's communication to `observer`, unless it has no transfers, and warns of
// nothing.
void ReadTransfers(const TraceFile& trace, Observer& observer);

// What a call that starts `collective` adds to its arrivals.
Arrivals ArrivalOf(const TraceFile& trace, const Call& call, const Transfer& collective);

}  // namespace gpuprof
