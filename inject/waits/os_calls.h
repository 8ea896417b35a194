// The `osrt` source: calls to the C library that block for longer than GPROF_OSRT_THRESHOLD.
#pragma once

#include <atomic>
#include <cstdint>

#include "inject/process/sources.h"

namespace gpuprof {

extern const SourceHooks kOsCallHooks;

inline constinit std::atomic<bool> timing_os_calls{false};

// Around a call, while the above is set. They may run in a signal handler or inside the program's
// allocator, so they take no lock and allocate nothing. They leave errno alone.
uint64_t BeginOsCall();
void EndOsCall(const char* name, uint64_t began);

}  // namespace gpuprof
