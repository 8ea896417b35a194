// For when MPI gives a process another rank or size than its launcher's variables did.
#pragma once

#include <cstdint>

#include "collector/writer/process_info.h"

namespace gpuprof {

// Before MPI starts threads, which may be reading the environment when the correction comes.
void PrepareRankCorrection();

// For this process's trace, and for those of its later children.
void CorrectRank(uint32_t rank, uint32_t world_size);

// At start-up: takes over a parent's correction, unless a launcher has come between.
void InheritRankCorrection(ProcessInfo& process);

}  // namespace gpuprof
