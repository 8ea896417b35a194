// The library's life in one process: start-up, fork and exit. lifecycle.cc also defines what
// session/upcalls.h declares, apart from the list of sources.
#pragma once

#include "collector/settings.h"
#include "inject/host/system_calls.h"
#include "inject/lifecycle/supervisor.h"

namespace gpuprof {

// Null in a process that has no session, and in a vfork child. Async-signal-safe.
Supervisor* TheSupervisor();

// Starts a forked child's session, after libc's fork has returned. If the child cannot safely start
// a thread yet, its first event starts the session instead.
void StartInChild();

// Both are async-signal-safe, and do nothing in a vfork child.
void FlushBeforeDeath(bool certain);  // The sources put what they still hold into the spool.
void FinishBeforeExit();              // Ends the trace.

// The program is about to install a seccomp filter. Leaves off what that rules out.
void PrepareForFilter(const Refusals& refusals);

// Once such a filter has ended the recording, the entry of the environment that tells the next
// image so, which might be killed for trying the calls itself. Otherwise null. Async-signal-safe.
const char* FilterVariableForExec();

// This library's path, if the source records or nothing is decided yet. Otherwise null.
const char* InjectionPath(Source source);

}  // namespace gpuprof
