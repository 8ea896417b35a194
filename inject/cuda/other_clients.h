// Sees the program start a CUPTI client of its own, and calls YieldCupti before that call goes
// through. Nothing here makes CUPTI's functions seem present in a process that has no CUPTI.
#pragma once

#include "inject/linking/hook.h"

namespace gpuprof::cuda {

// The function that is to answer the program's call to dlsym.
Dlsym RouteLookup(void* library, const char* symbol);

}  // namespace gpuprof::cuda
