// From 3.15 a thread's state is in a thread-local variable. In a shared libpython, asking for it
// calls the loader, which may allocate, and so a signal handler must not. Each thread therefore
// notes beforehand where its variable is.
#pragma once

#include "inject/python/layout.h"

namespace gpuprof::python {

// Makes layout.this_thread_state async-signal-safe, if it is not. It then gives null on a thread
// that has not called LocateOwnState. Returns false if that cannot be done.
bool MakeOwnStateSafe(Layout& layout);

// Not async-signal-safe, but cheap after a thread's first call. The interpreter must be loaded.
void LocateOwnState();

}  // namespace gpuprof::python
