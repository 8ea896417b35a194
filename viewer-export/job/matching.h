// The pass that tells each rank what the others did in the transfers that they share.
#pragma once

#include <memory>
#include <span>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/team.h"
#include "viewer-export/job/arrivals.h"
#include "viewer-export/job/communicator_sizes.h"
#include "viewer-export/job/holdups.h"
#include "viewer-export/job/peer_calls.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

// Its times are on the common clock.
struct MatchedCalls {
  ArrivalTable collectives;
  CommunicatorSizes sizes;
  PeerCalls messages;
  RankMail<Holdup> holdups;
};

// Clocks must have been aligned. In a team, the messages and holdups must then be delivered.
std::unique_ptr<MatchedCalls> MatchCalls(Traces traces, Notes& notes, Team& team);

// Shows all of a trace's communication to `observer`, unless it has no transfers, and warns of
// nothing.
void ReadTransfers(const Trace& trace, Observer& observer);

// What a call that starts `collective` adds to its arrivals.
Arrivals ArrivalOf(const Trace& trace, const Call& call, const Transfer& collective);

}  // namespace gpuprof
