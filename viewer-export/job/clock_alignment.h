// Puts the hosts of a run on one clock.
//
// The first host that has transfers is the reference. Its arrivals at synchronising collectives go
// into a table. Each other host then compares its own with those, which bounds the difference of
// the two clocks at each collective (clock_bounds.h). That is quick, and settles most jobs. Hosts
// that it leaves open are aligned through all transfers (clock_links.h and clock_chains.h).
#pragma once

#include <span>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/team.h"
#include "viewer-export/job/rank_clocks.h"
#include "viewer-export/job/transfer_log.h"

namespace gpuprof {

bool ShareClock(const Trace& a, const Trace& b);
bool HaveSeveralClocks(Traces traces);

// Those whose transfers this member of the team must log.
std::vector<bool> TracesToLog(std::span<Trace> traces, Team& team);

// Gives the clocks of a run's traces their fit, and moves `run_start` by its offset. Hosts that
// no chain of transfers joins to the reference host stay on the wall clock, with a note. `log`
// may be null for a single clock.
RankClocks AlignHosts(std::span<Trace> traces, const TransferLog* log, Notes& notes, Team& team);

}  // namespace gpuprof
