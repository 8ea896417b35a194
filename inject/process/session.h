// The library's life in one process: start-up, fork and exit.
#pragma once

#include "collector/recorder.h"
#include "inject/process/plan.h"
#include "inject/process/supervisor.h"

namespace gpuprof {

// Runs in our constructor, or before it if another library's constructor uses NVTX or CUDA. So
// nothing in this library may need a dynamic initialiser.
void EnsureStarted();

// After EnsureStarted. Never changes.
const Plan& ThePlan();

// Null where there is nothing to do: before start-up, in a launcher, after the window has passed,
// and in a forked child until StartInChild. Async-signal-safe.
Recorder* TheRecorder();
Supervisor* TheSupervisor();

// After libc's fork has returned. Where a thread cannot safely be started yet, that waits for the
// child's first event.
void StartInChild();

// All async-signal-safe, and nothing in a vfork child.
void FlushBeforeDeath(bool certain);  // Gets into the spool what sources still hold.
void PrepareToDie();      // Also writes a frame, for readers that cannot reach the spool.
void FinishBeforeExit();  // Ends the trace.

}  // namespace gpuprof
