// The `mpi` source. docs/mpi.md says what it records.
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
