// The only calls that go up from the session and the sources. inject/lifecycle defines them. The
// linker binds them, rather than start-up code, because a hook can run before our constructor.
#pragma once

#include <span>

namespace gpuprof {

struct SourceHooks;

// The hooks of every source, enabled or not, in the order in which they are called.
std::span<const SourceHooks* const> AllSources();

// Starts the library, once. Our constructor calls it, and so must each entry point that another
// library's constructor can reach first, as NVTX's and CUDA's can. So nothing in this library may
// need a dynamic initialiser.
void EnsureStarted();

// The gate's slow path, which returns whether the gate is open afterwards. In kChildNotStarted it
// starts the child's session. In kExiting it holds the thread up for the moment that the process
// has left, since the thread would otherwise complete calls that the finished trace lacks.
bool RecordingInRareState();

// The remaining three are async-signal-safe, and do nothing in a vfork child.

// For a process that is about to die. The sources put what they hold into the spool, and the writer
// appends it to the trace, for readers that cannot reach the spool.
void PrepareToDie();
// Has the supervisor activate the recorder, for a caller that cannot start a thread.
void AskSupervisorToActivate();
// The main thread has left by pthread_exit, so our threads could keep the process alive.
void NoteMainThreadEnded();

}  // namespace gpuprof
