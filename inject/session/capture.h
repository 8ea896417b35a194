// Opens and closes captures, by moving the gate.
//
// The *window* is the one stretch of time that GPROF_DELAY and GPROF_DURATION allow. A *capture* is
// a part of the window that is recorded, because GPROF_CAPTURE's *trigger* asks for it. Without a
// trigger the whole window is one capture. (CUDA's capture of a stream into a graph is unrelated,
// and is always called a *stream capture*.)
//
// Any thread may call these functions. Each has had its effect when it returns, and none makes
// another thread wait for a file.
#pragma once

#include <atomic>
#include <cstdint>

#include "collector/channel/channel.h"
#include "inject/session/gate.h"

namespace gpuprof {

// The number of captures so far. It grows just after the gate opens.
inline constinit std::atomic<uint64_t> captures_opened{0};

void OpenWindow();
// Ends recording for good. The gate becomes `if_capturing` if it was open, and otherwise shuts.
void CloseWindow(Gate::State if_capturing);

// For triggers that switch on and off, such as cudaProfilerStart and cudaProfilerStop.
void WantCapture(bool wanted);
// For triggers that overlap: a capture is wanted until as many have ended as have begun.
void BeginTrigger();
void EndTrigger();

// Leaves a notice that names the cause, if the process has recorded nothing.
void ExplainIfNeverCaptured();

// A dormant process has no spool, so it records a capture's edges in memory, where a kill would
// lose them. The next two put them in the spool once there is one.

// For the writer thread. Later edges that our own threads record go to a channel in the spool.
void OpenSpooledCaptureChannel();
// For a thread that has just got its channel. Repeats there a begin that is only in memory.
void SpoolCaptureBegin(Channel& channel);

void ResetCapturesInChild();

}  // namespace gpuprof
