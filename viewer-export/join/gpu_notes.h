#pragma once

#include "viewer-export/join/launch_join.h"
#include "viewer-export/base/notes.h"

namespace gpuprof {

// Tells the user what the joins of one trace's GPU work found missing or wrong.
void ExplainGpuWork(LaunchJoin::Oddities launches, GraphJoin::Losses graphs, uint32_t rank,
                    Notes& notes);

}  // namespace gpuprof
