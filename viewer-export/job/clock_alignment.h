// Puts the hosts of a run on one clock.
//
// The first host that has transfers is the reference. Its arrivals at synchronising collectives go
// into a table. Each other host then compares its own with those, which bounds the difference of
// the two clocks at each collective (clock_bounds.h).
#pragma once

#include <span>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/team.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

bool ShareClock(const Trace& a, const Trace& b);
bool HaveSeveralClocks(Traces traces);

// Gives the clocks of a run's traces their fit, and moves `run_start` by its offset. Hosts that
// share no synchronising collective with the reference host stay on the wall clock, with a note.
void AlignHosts(std::span<Trace> traces, Notes& notes, Team& team);

}  // namespace gpuprof
