// Fits the correction to one host's clock between the bounds that transfers put on it.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>

#include "viewer-export/model/trace_clock.h"

namespace gpuprof {

inline constexpr double kMostDrift = 1e-3;  // NTP steers each clock by 500 ppm at most.
inline constexpr int kSearchSteps = 64;

// Where a concave function peaks.
template <typename Function>
double Peak(Function function, double low, double high) {
  for (int step = 0; step < kSearchSteps; ++step) {
    const double a = low + (high - low) * 0.49, b = high - (high - low) * 0.49;
    (function(a) < function(b) ? low = a : high = b);
  }
  return (low + high) / 2;
}

// Keeps what a damaged trace gives within the range of times.
inline int64_t WholeTime(double time) { return std::llround(std::clamp(time, -0x1p60, 0x1p60)); }

class ClockBounds {
 public:
  // A synchronising collective, as a rank of this host and those of the reference host saw it.
  void Add(RunTime start, RunTime end, CommonTime reference_last_start,
           CommonTime reference_first_end);
  // The likely correction at a time, and those of its bounds that are known.
  void Add(RunTime time, double likely, std::optional<double> least, std::optional<double> most);
  // At how many distinct times something was added.
  size_t Count() const { return slots_.size(); }
  // For the times from `first` to `last`. Its offset is left at 0. Clocks that `are_steered`,
  // as wall clocks are, are taken not to drift unless the bounds show that they do.
  ClockFit Fit(RunTime first, RunTime last, bool are_steered = false) const;

  struct Point {
    double time, correction;
  };
  // The best that the collectives of a short time tell.
  struct Slot {
    Point upper, lower, likely;
    double doubt;  // The room between the bounds of the collective that `likely` is from.

    void Merge(const Slot& other);
  };

 private:
  void Add(const Slot& slot);

  int slot_bits_ = 20;  // Slots widen to keep their number bounded.
  std::map<int64_t, Slot> slots_;
};

}  // namespace gpuprof
