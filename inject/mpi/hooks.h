// How the program's MPI calls reach us, without making it believe in an MPI that is not there.
//
// The functions of MPI 3 are exported, as MPI_ and as PMPI_, which Fortran bindings and other tools
// call. Their symbols have a hidden version, which the loader binds to and dlsym does not find.
// Those of MPI 4 are not exported, since programs test for them: their imports are redirected.
#pragma once

#include <atomic>

#include "inject/mpi/functions.h"

namespace gpuprof::mpi {

// A function under one of its two names.
struct HookEntry {
  const char* symbol;
  Function function;
  std::atomic<void*> bypass{nullptr};  // Once set, the hook only jumps there.
  // The real function, if it is the same for all callers for ever.
  std::atomic<void*> next{nullptr};

  bool IsProfilingName() const { return symbol[0] == 'P'; }
};

// Gives null back to the weak references that only our exports have satisfied.
void ClearWeakReferences();

// For our constructor. To hold a module would run its constructor inside ours, and that may call
// MPI.
void RedirectMpi4ImportsAtStart();

// These two act on the modules that are loaded by now, and are cheap unless there are new modules.
// They may run constructors that are still due, so the caller must hold no lock.
void RedirectMpi4Imports();
// Binds modules to serial stubs of their own directly, since a hook cannot tell who jumped to it.
void ReleaseUsersOfStubs();

}  // namespace gpuprof::mpi
