// What the interpreter is doing on the calling thread, besides running its frames.
//
// The queries are async-signal-safe and make no system call. Without Python, and once it is
// shutting down, they give false or nothing. Only the main interpreter's collector is seen.
#pragma once

#include <sys/types.h>

#include <optional>

namespace gpuprof::python {

// Whether this thread, which a sample may have interrupted, is in the garbage collector, or in a
// finaliser or callback that it has called. In a free-threaded process with several Python threads,
// that is known only while the collector has the others stopped.
bool IsCollecting();

// Whether a free-threaded collector on another thread has suspended this one. It is meant for a
// thread that is about to wait for a semaphore: one that is blocked for another reason gets
// suspended too, where it is.
bool IsStoppedForCollector();

struct GilWait {
  pid_t holder;  // The kernel's id of the thread that holds the GIL, or 0 if that is not known.
};

// Has a value if `condition` is one of the GIL's. For a thread that is about to wait for it, and so
// holds its mutex.
std::optional<GilWait> GilWaitOn(const void* condition);

// Has the interpreter tell us when it lets go of the GIL, which IsCollecting needs to know. Call it
// once the_layout describes the interpreter.
void WatchGilReleases();

}  // namespace gpuprof::python
