// The `mpi` source. docs/reference/recording.md says what it records.
//
// A call enters a hook (hooks.h), which passes its arguments as words to Intercept. That finds the
// real function (lookup.h), and runs a Call (call.h) with the function's handler (functions.h). The
// handler describes the transfers, takes their numbers (communicators.h), and calls MPI.
#pragma once

#include "inject/mpi/hooks.h"
#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kMpiHooks;

namespace mpi {

// What every hook does. There are kMostArguments `arguments`.
int Intercept(HookEntry& entry, Word* arguments, const void* caller);

}  // namespace mpi
}  // namespace gpuprof
