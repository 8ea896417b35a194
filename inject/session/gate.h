// Whether hooks record. Async-signal-safe, except when it starts a child.
#pragma once

#include <atomic>

#include "collector/base/system.h"
#include "inject/session/upcalls.h"

namespace gpuprof {

// It fills a page that the kernel zeroes in every forked child, even one that bypasses libc's fork
// handlers. A child therefore stays off its parent's rings, which it does not have.
struct alignas(arch::kLargestPage) Gate {
  enum State : uint8_t { kShut, kPaused, kOpen, kExiting, kChildNotStarted };
  std::atomic<State> state;
  std::atomic<pid_t> pid;  // Of the process that the session belongs to; 0 without one.
};
inline constinit Gate gate{};

// A vfork child shares its parent's memory, and must change none of it.
inline bool SessionIsOurs() { return gate.pid == ProcessId(); }

// Recording is off for now, but a capture may yet open.
inline bool BetweenCaptures() {
  return gate.state.load(std::memory_order_acquire) == Gate::kPaused;
}

inline bool Recording() {
  const Gate::State state = gate.state.load(std::memory_order_acquire);
  if (state > Gate::kOpen) [[unlikely]] {
    return RecordingInRareState();
  }
  return state == Gate::kOpen;
}

// In a capture or between two. These read the gate once: another thread may open a capture between
// two separate tests, and then both fail. The first has none of Recording's effects.
inline bool OpenOrBetweenCaptures() {
  const Gate::State state = gate.state.load(std::memory_order_acquire);
  return state == Gate::kOpen || state == Gate::kPaused;
}

inline bool RecordingMayGoOn() {
  const Gate::State state = gate.state.load(std::memory_order_acquire);
  if (state > Gate::kOpen) [[unlikely]] {
    return RecordingInRareState() || OpenOrBetweenCaptures();
  }
  return state != Gate::kShut;
}

}  // namespace gpuprof
