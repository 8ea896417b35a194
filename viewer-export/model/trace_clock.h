#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "viewer-export/model/time.h"

namespace gpuprof {

// How a host's clock relates to that of the job's reference host.
struct ClockFit {
  struct Knot {
    RunTime time;
    int64_t correction;
  };

  // The error where messages limit a clock from one side only.
  static constexpr uint64_t kUnbounded = kMaxDuration;

  int64_t offset = 0;  // By how much its wall clock was ahead, half-way through its traces.
  uint64_t error = 0;  // No corrected time is further from the truth.
  // In order of time. The correction is linear between them, and constant outside.
  std::vector<Knot> knots;

  int64_t CorrectionAt(RunTime time) const {
    if (knots.empty()) return 0;
    const auto after = std::ranges::upper_bound(knots, time, {}, &Knot::time);
    if (after == knots.begin()) return after->correction;
    const Knot& before = after[-1];
    if (after == knots.end()) return before.correction;
    const double share = static_cast<double>(time - before.time) / (after->time - before.time);
    const double change = share * (after->correction - before.correction);
    // It rounds as std::llround does, without that call for every time.
    return before.correction + static_cast<int64_t>(change + std::copysign(0.5, change));
  }
};

// The only way from one clock to another. Both steps keep the order of times.
struct TraceClock {
  HostTime run_start{};  // Modulo 2^64, since the run may have begun before this host booted.
  // Null where only the wall clock relates the host to the run's reference host.
  std::shared_ptr<const ClockFit> fit;

  RunTime ToRun(HostTime time) const {
    return std::clamp(RunTime{time - run_start}, RunTime::kEarliest, RunTime::kLatest);
  }
  CommonTime ToCommon(RunTime time) const {
    return CommonTime{Raw(time) + (fit ? fit->CorrectionAt(time) : 0)};
  }
};

}  // namespace gpuprof
