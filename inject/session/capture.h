// Opens and closes captures, by moving the gate.
//
// The *window* is the one stretch of time that GPROF_DELAY and GPROF_DURATION allow. A *capture* is
// a part of the window that is recorded, because GPROF_CAPTURE's *trigger* asks for it. Without a
// trigger the whole window is one capture. (CUDA's capture of a stream into a graph is unrelated,
// and is always called a *stream capture*.)
//
// A trigger also opens the captures of the process's *relatives*, which share its TriggerBoard.
//
// Any thread may call these functions. Each has had its effect when it returns, and none makes
// another thread wait for a file.
#pragma once

#include <atomic>
#include <cstdint>

#include "collector/channel/channel.h"
#include "inject/session/gate.h"
#include "inject/session/trigger_board.h"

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

// Opens or closes a capture if a relative's trigger has changed. A thread of ours does that soon
// after the change. Hooks that may open a capture do it too, so that their event is in the capture
// whenever the program has ordered it after the trigger.
void FollowRelatives();
inline void FollowRelativesIfNeeded() {
  if (trigger_board.HasNews() && OpenOrBetweenCaptures()) [[unlikely]] {
    FollowRelatives();
  }
}
// Once every TriggerBoard::kRenewalPeriod.
void RenewTriggers();

// Leaves a notice that names the cause, if the process has recorded nothing.
void ExplainIfNeverCaptured();

// A dormant process has no spool, so it records a capture's edges in memory, where a kill would
// lose them. This repeats an open capture's begin in the spool, and sends later edges there. The
// writer calls it before any thread has a channel in the spool, so no event outlasts its begin.
void SpoolCaptureEdges();

// A new image knows nothing of this one's spool, so the trace is finished before an exec. Other
// threads wait at the gate meanwhile. Returns whether the caller is to call UnsealAfterFailedExec.
bool SealForExec();
void UnsealAfterFailedExec();
// For a thread that finds the gate sealed. The wait is bounded.
void AwaitExec();

void ResetCapturesInChild();

}  // namespace gpuprof
