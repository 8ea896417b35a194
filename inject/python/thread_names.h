// Gives threads the names that they have in Python's threading module.
#pragma once

#include <sys/types.h>

#include <string_view>

#include "inject/session/source_hooks.h"

namespace gpuprof::python {

extern const SourceHooks kThreadNameHooks;

// The program has named a thread for its profiler, as through NVTX. Python's names do not replace
// that one.
void PreferThreadName(pid_t tid, std::string_view name);

}  // namespace gpuprof::python
