// The pass that tells each rank what the others did in the transfers that they share.
#pragma once

#include <memory>

#include "viewer-export/base/team.h"
#include "viewer-export/job/transfer_log.h"

namespace gpuprof {

struct MatchedCalls {
  ArrivalTable collectives;
  CommunicatorSizes sizes;
  std::unique_ptr<PeerCalls> messages;  // Their reader must apply `realignment`.
  Realignment realignment;
  RankMail<Holdup> holdups;
};

// Clocks must have been aligned. In a team, the messages and holdups must then be delivered.
std::unique_ptr<MatchedCalls> MatchCalls(Traces traces, TransferLog& log, Notes& notes, Team& team);

}  // namespace gpuprof
