// The kernel wakes one thread for a signal that is sent to the process, usually the main thread.
// But any thread that changes its mask before that one has run takes the signal instead, and the
// woken thread's call goes on waiting. Python would then miss a Ctrl-C.
#pragma once

#include "collector/base/system.h"

namespace gpuprof {

// Other signals are mostly sent to one thread, and then no other could take them.
inline constexpr SignalMask kSentToProcesses = MaskOf(SIGHUP) | MaskOf(SIGINT) | MaskOf(SIGQUIT) |
                                               MaskOf(SIGUSR1) | MaskOf(SIGUSR2) | MaskOf(SIGALRM) |
                                               MaskOf(SIGTERM) | MaskOf(SIGCHLD) | MaskOf(SIGWINCH);

// For a thread that has blocked all signals for our sake, and is about to restore `mask`. Gives the
// woken thread a moment to take its signal. Async-signal-safe.
inline void LeaveSignalsToTheirThread(SignalMask mask) {
  constexpr uint64_t kNap = 100'000, kLongestWait = 50 * kMillisecond;
  for (uint64_t deadline = 0;; Pause(kNap)) {
    SignalMask pending = 0;
    Syscall(SYS_rt_sigpending, &pending, sizeof pending);
    if ((pending & kSentToProcesses & ~mask) == 0 || ThreadId() == ProcessId()) return;
    if (deadline == 0) deadline = SteadyNs() + kLongestWait;
    if (SteadyNs() >= deadline) return;
  }
}

}  // namespace gpuprof
