// The three clocks. All count nanoseconds, and a duration is a plain integer.
//
//   HostTime ──TraceClock::ToRun──▶ RunTime ──TraceClock::ToCommon──▶ CommonTime
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "viewer-export/base/strong_type.h"

namespace gpuprof {

// Times and durations are held within this, about 36 years, so that no difference overflows.
inline constexpr int64_t kMaxDuration = int64_t{1} << 60;

// A reading of one host's CLOCK_MONOTONIC, as a trace stores it.
enum class HostTime : uint64_t {};

// Since the run began, at the rate of the trace's own host. Events have these, so that durations
// are exact.
enum class RunTime : int64_t {
  kEarliest = -kMaxDuration,  // Every event starts between these two.
  kLatest = kMaxDuration,
  kForEver = 4 * kMaxDuration,  // After the end of any event.
  kMin = INT64_MIN,             // These two are only for comparing.
  kMax = INT64_MAX,
};

// Since the run began, corrected for the drift between hosts. Only these compare across ranks.
enum class CommonTime : int64_t { kMin = INT64_MIN, kMax = INT64_MAX };

template <typename T>
concept ClockTime =
    std::same_as<T, HostTime> || std::same_as<T, RunTime> || std::same_as<T, CommonTime>;

template <ClockTime T>
constexpr T operator+(T time, int64_t duration) {
  return T{Raw(time) + duration};
}
template <ClockTime T>
constexpr T operator-(T time, int64_t duration) {
  return T{Raw(time) - duration};
}
template <ClockTime T>
constexpr int64_t operator-(T later, T earlier) {
  return static_cast<int64_t>(Raw(later) - Raw(earlier));
}

// The part of a run to read. Ranges are cut to it; other events count if they begin in it.
struct Window {
  RunTime from = RunTime::kEarliest;
  RunTime to = RunTime::kForEver;  // Exclusive.
  bool by_launch = false;          // GPU work counts if it was launched in it, as in a capture.

  bool IsWholeRun() const { return from == Window().from && to == Window().to; }
  bool Contains(RunTime time) const { return time >= from && time < to; }
  bool ContainsWork(RunTime start, RunTime launched) const {
    return Contains(by_launch ? launched : start);
  }
  RunTime Clamp(RunTime time) const { return std::clamp(time, from, to); }
};

}  // namespace gpuprof
