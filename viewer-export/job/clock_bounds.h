// Fits the correction to one host's clock between the bounds that collectives put on it.
#pragma once

#include <cstdint>
#include <map>

#include "viewer-export/model/trace_clock.h"

namespace gpuprof {

class ClockBounds {
 public:
  // A synchronising collective, as a rank of this host and those of the reference host saw it.
  void Add(RunTime start, RunTime end, CommonTime reference_last_start,
           CommonTime reference_first_end);
  bool Empty() const { return slots_.empty(); }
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
  int slot_bits_ = 20;  // Slots widen to keep their number bounded.
  std::map<int64_t, Slot> slots_;
};

}  // namespace gpuprof
