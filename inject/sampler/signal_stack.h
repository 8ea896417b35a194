// Each thread takes its samples on an alternate stack of ours, since its own stack may be nearly
// full. The program goes on seeing its own alternate stack. Everything here is async-signal-safe.
#pragma once

#include "inject/sampler/thread_sampling.h"

namespace gpuprof {

// For a thread as it begins, and as it ends.
void PrepareSignalStack(ThreadSampling& sampling);
void ReleaseSignalStack(const ThreadSampling& sampling);

// For our signal handler. Does nothing on a thread that has no stack of ours.
void CallOnSignalStack(void (*body)(void*), void* argument);

}  // namespace gpuprof
