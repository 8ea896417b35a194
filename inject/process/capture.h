// Opens and closes the gate. A capture is open while the window of GPROF_DELAY and GPROF_DURATION
// is, and GPROF_CAPTURE's trigger asks for one. Any thread may call these; each has had its effect
// when it returns, and none makes another thread wait for a file.
#pragma once

#include <atomic>
#include <cstdint>

#include "inject/process/gate.h"
#include "inject/process/sources.h"

namespace gpuprof {

extern const SourceHooks kCaptureHooks;

// So far. It grows just after the gate opens.
inline constinit std::atomic<uint64_t> captures_opened{0};

void OpenWindow();
// For good. The gate becomes `if_capturing` if it was open, and otherwise shuts.
void CloseWindow(Gate::State if_capturing);

// For triggers that switch.
void WantCapture(bool wanted);
// For triggers that overlap: a capture is wanted until as many have ended as have begun.
void BeginTrigger();
void EndTrigger();

// Leaves a notice that names the cause, if the process has recorded nothing.
void ExplainIfNeverCaptured();

}  // namespace gpuprof
