// The time of events. Hooks record ticks, and the writer converts them to CLOCK_MONOTONIC.
#pragma once

#include "collector/base/system.h"
#include "collector/format/clock_map.h"

namespace gpuprof {

namespace internal {
inline bool ticks_are_counter = false;
}

// Call once, before any event. Uses the cycle counter if allowed and the kernel trusts it.
void ChooseClock(bool allow_counter);

inline uint64_t ClockNs(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return ToNs(time);
}

inline uint64_t MonotonicNs() { return ClockNs(CLOCK_MONOTONIC); }

// Async-signal-safe.
inline uint64_t Ticks() {
  return internal::ticks_are_counter ? arch::ReadCounter() : MonotonicNs();
}

// Adds a reading of both clocks, unless ticks are nanoseconds already.
void AddClockPair(format::ClockMap& map);

// Another clock minus CLOCK_MONOTONIC, as measured at `time` to within `error`.
struct ClockOffset {
  int64_t offset;
  uint64_t time;
  uint64_t error;
};

// Reads `inner` between two readings of `outer`. Takes the best of a few tries, in case the thread
// is interrupted.
template <typename Outer, typename Inner>
ClockOffset CompareClocks(Outer outer, Inner inner) {
  ClockOffset best{.error = UINT64_MAX};
  for (int attempt = 0; attempt < 5 && best.error > 0; ++attempt) {
    const uint64_t before = outer();
    const uint64_t reading = inner();
    const uint64_t width = outer() - before;
    const uint64_t middle = before + width / 2;
    if (width < best.error) best = {static_cast<int64_t>(reading - middle), middle, width};
  }
  return best;
}

inline int64_t WallOffset() {
  return CompareClocks(MonotonicNs, [] { return ClockNs(CLOCK_REALTIME); }).offset;
}

}  // namespace gpuprof
