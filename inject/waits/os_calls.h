// Calls to the C library that block for longer than GPROF_OSRT_THRESHOLD. The `osrt` source records
// them all. `cpu` records the pauses of threads that feed a GPU, which samples cannot see: calls
// that exist only to wait, and so are too slow to be slowed by timing them.
#pragma once

#include <atomic>
#include <cstdint>

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kOsCallHooks;

inline constinit std::atomic<bool> timing_os_calls{false}, timing_pauses{false};

// Whether the calling thread's pauses are wanted, given that `timing_pauses` is set.
bool ThreadPausesMatter();

// Call these around a call that is to be timed. They may run in a signal handler or inside the
// program's allocator, so they take no lock and use no heap. They leave errno alone.
uint64_t BeginOsCall();
void EndOsCall(const char* name, uint64_t began);

}  // namespace gpuprof
