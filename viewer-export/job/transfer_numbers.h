// Most files of other tools do not say which transfers of two ranks are the same one. NCCL and MPI
// run a communicator's collectives in the same order on all members, so the n-th of each rank go
// together, provided that all began recording at the same one. Their times tell whether they did:
// the members of a collective are in it at once. Where order fails that test, times decide.
#pragma once

#include <span>

#include "viewer-export/base/notes.h"
#include "viewer-export/base/team.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

// Sets the `inferred_numbers` of the imported traces, which have been surveyed for transfers.
void InferTransferNumbers(std::span<Trace> traces, Notes& notes, Team& team);

}  // namespace gpuprof
