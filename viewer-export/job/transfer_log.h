// All that aligning the clocks and matching the calls need of the traces, from one reading of each.
//
// That comes before the alignment. So its CommonTimes go by the wall clock, until a Realignment
// corrects them.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/tape.h"
#include "viewer-export/job/arrivals.h"
#include "viewer-export/job/communicator_sizes.h"
#include "viewer-export/job/holdups.h"
#include "viewer-export/job/peer_calls.h"
#include "viewer-export/join/trace_reader.h"

namespace gpuprof {

// A call that starts a numbered collective, completes it, or both.
struct CollectiveCall {
  CommunicatorId communicator;
  uint64_t number;
  CommonTime start, end;
  int64_t polled;   // For how long its thread had polled before `start`.
  Absence absence;  // Its thread's latest, unless it starts the collective.
  uint32_t members;
  bool starts, is_root;
  bool completes;   // And it has returned.
  bool is_meeting;  // It did both, and no member can leave before all have come.

  // What it adds to the collective's arrivals.
  Arrivals ArrivalOf(Rank rank) const;
};

// From the first of some times to the last.
struct Extent {
  RunTime first = RunTime::kMax, last = RunTime::kMin;

  void Add(RunTime time) { *this = {std::min(first, time), std::max(last, time)}; }
  void Add(const Extent& other) {
    *this = {std::min(first, other.first), std::max(last, other.last)};
  }
  bool Empty() const { return last < first; }
  int64_t Length() const { return first < last ? last - first : 0; }
};

struct TransferLog {
  struct OfTrace {
    Tape<CollectiveCall> collectives;
    Extent others;  // The ends of the calls that completed a transfer that is no meeting.
    Survey::Gpus gpus;
  };

  // Reads the traces for which `is_own` holds. Without `for_matching`, it keeps only `traces`.
  TransferLog(Traces all, const std::vector<bool>& is_own, bool for_matching);

  std::vector<HostTime> run_starts;            // For the Realignment.
  std::vector<std::optional<OfTrace>> traces;  // Empty for those of other members of the team.
  std::unique_ptr<PeerCalls> messages = std::make_unique<PeerCalls>();
  HoldupSearch holdups;
  CommunicatorSizes sizes;
  Notes notes;
};

// Shows all of a trace's communication to `observer`, unless it has no transfers, and warns of
// nothing.
TraceTotals ReadTransfers(const Trace& trace, Observer& observer);

}  // namespace gpuprof
