// Tells the user what the joins of one trace found missing or wrong.
#pragma once

#include "viewer-export/base/notes.h"
#include "viewer-export/join/allocation_join.h"
#include "viewer-export/join/launch_join.h"
#include "viewer-export/join/nccl_join.h"
#include "viewer-export/join/pairing.h"

namespace gpuprof {

void Explain(Pairing::Unpaired unpaired, Rank rank, Notes& notes);
void Explain(AllocationJoin::Unmatched unmatched, Rank rank, Notes& notes);
void Explain(NcclJoin::Losses losses, Rank rank, Notes& notes);
void Explain(LaunchJoin::Oddities launches, Rank rank, Notes& notes);
void Explain(GraphJoin::Losses graphs, Rank rank, Notes& notes);

}  // namespace gpuprof
