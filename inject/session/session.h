// What this process is to record, and the recorder that it records with. inject/lifecycle sets
// both.
#pragma once

#include "collector/writer/recorder.h"
#include "inject/session/plan.h"
#include "inject/session/upcalls.h"

namespace gpuprof {

// Valid from the sources' `start` hooks on, and never changes.
const Plan& ThePlan();

// Whether `source` records in this process: the plan has it, and the window had not closed by
// start-up. False before start-up.
bool IsEnabled(Source source);

// Null where there is nothing to record: before start-up, in a launcher, in a process that began
// after the window, and in a forked child whose session has not started. Async-signal-safe.
Recorder* TheRecorder();

// For inject/lifecycle. Both objects must last as long as the process.
void SetPlan(const Plan& plan, Sources enabled);
void SetRecorder(Recorder* recorder);

}  // namespace gpuprof
