// The gate says whether hooks record. Every hook reads it first, with one load.
//
//                     (5)          (1)            (2)          (4)
//   kChildNotStarted <---> kShut -----> kPaused <-----> kOpen -----> kExiting
//                            ^             |              |
//                            +-------------+--------------+
//                                         (3)
//
// 1. A session starts, on the thread that runs our constructor or has returned from fork
//    (Supervisor::Start).
// 2. A capture opens or closes, under capture.cc's lock. The thread that meets the trigger does it:
//    one of the program's, the request watcher, or the one that opens the window.
// 3. Recording ends for good, on the supervisor's thread, or on the thread that failed to start it.
// 4. As 3, when the process exits during a capture.
// 5. Every forked child begins in kShut, and libc's fork sets kChildNotStarted. Our hook on fork
//    then sets kShut again, and goes on with 1. If it was bypassed, or the child cannot safely
//    start a thread yet, the first thread to reach another hook does that.
//
// While a thread is in exec, kSealed stands in for kPaused or kOpen, and other threads wait.
//
// The order of the values matters twice. kShut is 0, because a forked child finds the gate zeroed.
// The states after kOpen are those that need the slow path, so that one comparison finds them.
//
// Everything here is async-signal-safe, except when the slow path starts a child's session.
#pragma once

#include <atomic>

#include "collector/base/system.h"
#include "inject/session/upcalls.h"

namespace gpuprof {

// The gate fills a page that the kernel zeroes in every forked child, even one that bypasses libc's
// fork handlers. A child therefore stays off its parent's rings, which it does not have.
struct alignas(arch::kLargestPage) Gate {
  enum State : uint8_t { kShut, kPaused, kOpen, kExiting, kChildNotStarted, kSealed };
  std::atomic<State> state;
  std::atomic<pid_t> pid;  // The process that the session belongs to, or 0 if there is none.
};
inline constinit Gate gate{};

// A vfork child shares its parent's memory, and must change none of it.
inline bool SessionIsOurs() { return gate.pid == ProcessId(); }
inline bool InVforkChild() { return gate.pid != 0 && !SessionIsOurs(); }

// Recording is off for now, but a capture may yet open.
inline bool BetweenCaptures() {
  return gate.state.load(std::memory_order_acquire) == Gate::kPaused;
}

// Whether a capture is open. It may start a child's session, or hold up a thread during exit.
inline bool Recording() {
  const Gate::State state = gate.state.load(std::memory_order_acquire);
  if (state > Gate::kOpen) [[unlikely]] {
    return RecordingInRareState();
  }
  return state == Gate::kOpen;
}

// Whether a capture is open or may yet open. Both functions read the gate once, because another
// thread may open a capture between two separate tests, and then both tests would fail.
// RecordingMayGoOn takes the slow path as Recording does; OpenOrBetweenCaptures has no effects.
inline bool OpenOrBetweenCaptures() {
  const Gate::State state = gate.state.load(std::memory_order_acquire);
  return state == Gate::kOpen || state == Gate::kPaused || state == Gate::kSealed;
}

inline bool RecordingMayGoOn() {
  const Gate::State state = gate.state.load(std::memory_order_acquire);
  if (state > Gate::kOpen) [[unlikely]] {
    return RecordingInRareState() || OpenOrBetweenCaptures();
  }
  return state != Gate::kShut;
}

}  // namespace gpuprof
