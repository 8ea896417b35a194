// Corrects a process's rank and world size, where MPI's differ from the launcher's variables.
#pragma once

#include <cstdint>

#include "collector/writer/process_info.h"

namespace gpuprof {

// Call this before MPI starts threads, which may be reading the environment when the correction
// comes.
void PrepareRankCorrection();

// Corrects this process's trace, and the traces of its later children.
void CorrectRank(uint32_t rank, uint32_t world_size);

// At start-up: takes over a parent's correction, unless a launcher has come between.
void InheritRankCorrection(ProcessInfo& process);

}  // namespace gpuprof
