// A rank is what a process turns out to be. These two steps read that from the memberships of all
// traces, and leave traces without any, such as imported ones, as they are.
// docs/reference/ranks.md gives the rules.
#pragma once

#include <span>

#include "viewer-export/model/trace.h"

namespace gpuprof {

// Gives the members of each world, and their helpers, the rank, world size and run id of their job.
void PlaceProcesses(std::span<Trace> traces);

// Sets the `groups` of one run's traces.
void LinkGroups(std::span<Trace> traces, uint32_t world_size);

}  // namespace gpuprof
