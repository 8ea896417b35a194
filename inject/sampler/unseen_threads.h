// The CPU time of threads that did not start through our hooks, and so are not sampled: those of
// raw clone, of libc's own timers, and of libraries that were opened with dlmopen or RTLD_DEEPBIND.
// It is what the process's clock has beyond the clocks of all the threads that we know.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kUnseenThreadHooks;

}  // namespace gpuprof
