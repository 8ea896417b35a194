// Converts clock ticks to nanoseconds, by interpolating between recent readings of both.
#pragma once

#include <cstdint>

namespace gpuprof::format {

struct ClockPair {
  uint64_t ticks;
  uint64_t ns;
};

// One straight piece of the conversion, valid for ticks in [from, until).
struct ClockSegment {
  uint64_t from = 0;
  uint64_t until = 0;
  ClockPair origin{};
  double ns_per_tick = 1;

  bool Covers(uint64_t ticks) const { return from <= ticks && ticks < until; }
  uint64_t ToNs(uint64_t ticks) const {
    // The clamp only keeps the conversion defined for a damaged spool.
    constexpr double kLimit = 4e18;
    const double ns = static_cast<double>(static_cast<int64_t>(ticks - origin.ticks)) * ns_per_tick;
    return origin.ns + static_cast<int64_t>(ns < -kLimit ? -kLimit : ns > kLimit ? kLimit : ns);
  }
};

// Plain data, so that it can live in the spool. With no pairs, ticks are nanoseconds already.
struct ClockMap {
  static constexpr uint64_t kCapacity = 64;

  // Ignores a pair that is not later than the last on both clocks.
  void Add(ClockPair pair);
  ClockSegment SegmentAt(uint64_t ticks) const;

  uint64_t count;
  ClockPair pairs[kCapacity];  // Oldest first.
};

}  // namespace gpuprof::format
