// The CPU time of processes that are too short for a trace of their own, such as a build's.
//
// Each adds its time to a tally that a rank's processes share, under its program's name. The one
// that would bring the tally to kDormantCpu writes a trace after all, and empties the tally into
// that. So there is still at most one file for each kDormantCpu, and less than that is left out.
#pragma once

#include "collector/base/system.h"
#include "inject/session/source_hooks.h"

namespace gpuprof {

// A process that uses less CPU than this, and has no traced event, leaves no file.
inline constexpr uint64_t kDormantCpu = 100 * kMillisecond;

extern const SourceHooks kShortProcessHooks;

// These are async-signal-safe.

// Whether this process, which is ending after `cpu_ns`, must write the trace.
bool TakesOverShortProcesses(uint64_t cpu_ns);
void CountShortProcess(uint64_t cpu_ns);
void UncountShortProcess(uint64_t cpu_ns);  // After an exec that has failed.

}  // namespace gpuprof
