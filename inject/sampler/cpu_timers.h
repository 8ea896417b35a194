// The two ways to have the kernel signal a thread for every period of its CPU time.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace gpuprof {

// A POSIX timer is cheap to make and always allowed, but it fires at most once a kernel tick.
// Starting returns its id or -errno. These three are async-signal-safe.
int StartCpuTimer(pid_t tid, uint64_t period_ns);
void SetCpuTimerPeriod(int timer, uint64_t period_ns);
void StopCpuTimer(int timer);

// Whether a timer's signal waits until its thread leaves the kernel. On older kernels it can end a
// system call that was running at the tick, and then blocks.
bool CpuTimersSpareSystemCalls();

// A perf event keeps its period, and fires only in user code, so it never interrupts a system call.
// Starting one takes a descriptor for a moment, and may block for milliseconds. Returns null with
// errno set.
void* StartPerfClock(pid_t tid, uint64_t period_ns);
void StopPerfClock(void* page);  // Async-signal-safe.

// How long a perf event's interrupt and the raising of its signal keep a thread from its work. No
// clock tells that afterwards, so the calling thread, which must be one of ours, spins for 3 ms
// under an event of its own. Returns 0 if it cannot have one.
uint64_t MeasureInterrupt();

}  // namespace gpuprof
