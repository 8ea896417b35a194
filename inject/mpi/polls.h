// Folds a thread's polls that found nothing, by call site, into one event for each tenth of a
// second.
#pragma once

#include <cstdint>

#include "inject/mpi/functions.h"
#include "inject/process/threads.h"

namespace gpuprof::mpi {

// Some time before the first poll, since ticks are measured against nanoseconds from here.
void StartPollClock();

// Times are in ticks.
void AddPoll(const Function& function, const void* caller, uint64_t began, uint64_t ended);

// Records what the calling thread holds. Async-signal-safe.
void FlushPolls();
void FlushPollsOfEndingThread(Thread& thread);
// Once recording has stopped, and before the trace is finished.
void FlushPollsOfAllThreads();
// In a forked child, where they are the parent's.
void ForgetPolls();

}  // namespace gpuprof::mpi
