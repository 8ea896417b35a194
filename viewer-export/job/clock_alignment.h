#pragma once

#include <span>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/team.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

// Sets the `clock` of a run's traces, and moves `to_run_time` by its offset. Hosts that share no
// synchronising collective with the reference host stay on the wall clock, with a note.
void AlignHosts(std::span<TraceFile> traces, Notes& notes, Team& team = Team::Alone());

}  // namespace gpuprof
