#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "viewer-export/base/uint128.h"
#include "viewer-export/model/time.h"

namespace gpuprof {

// How a host's clock relates to that of the job's reference host.
struct ClockFit {
  struct Knot {
    RunTime time;
    int64_t correction;
    uint64_t length = UINT64_MAX;  // Until the next.
    int64_t slope = 0;             // With kSlopeBits after the point.

    // It wraps around for the widest window, where there is no slope.
    uint64_t Until(RunTime at) const {
      return static_cast<uint64_t>(Raw(at)) - static_cast<uint64_t>(Raw(time));
    }
    bool Covers(RunTime at) const { return at >= time && Until(at) < length; }
    // Every event asks several times, so it neither divides nor leaves the integers.
    int64_t CorrectionAt(RunTime at) const {
      constexpr int64_t kHalf = int64_t{1} << (kSlopeBits - 1);
      const auto passed = static_cast<int64_t>(Until(at));
      return correction + static_cast<int64_t>((Int128{slope} * passed + kHalf) >> kSlopeBits);
    }
  };
  static constexpr int kSlopeBits = 56;

  // The error where messages limit a clock from one side only.
  static constexpr uint64_t kUnbounded = kMaxDuration;

  int64_t offset = 0;  // By how much its wall clock was ahead, half-way through its traces.
  uint64_t error = 0;  // No corrected time is further from the truth.
  // In order of time. The correction is linear between them, and constant outside.
  std::vector<Knot> knots;

  void AddKnot(RunTime time, int64_t correction) {
    if (!knots.empty()) {
      Knot& last = knots.back();
      last.length = std::max<int64_t>(time - last.time, 1);
      const Int128 slope = (Int128{correction - last.correction} << kSlopeBits) / last.length;
      last.slope = static_cast<int64_t>(std::clamp<Int128>(slope, INT64_MIN, INT64_MAX));
    }
    knots.push_back({time, correction});
  }

  // The one that covers `time`. Before the first, it is made up.
  Knot KnotAt(RunTime time) const {
    const auto after = std::ranges::upper_bound(knots, time, {}, &Knot::time);
    if (after != knots.begin()) return after[-1];
    if (knots.empty()) return {time, 0};
    return {time, after->correction, static_cast<uint64_t>(after->time - time)};
  }
  int64_t CorrectionAt(RunTime time) const { return KnotAt(time).CorrectionAt(time); }
};

// The only way from one clock to another. Both steps keep the order of times.
struct TraceClock {
  HostTime run_start{};  // Modulo 2^64, since the run may have begun before this host booted.
  // Null where only the wall clock relates the host to the run's reference host.
  std::shared_ptr<const ClockFit> fit;

  RunTime ToRun(HostTime time) const {
    const RunTime since{time - run_start};
    if (static_cast<uint64_t>(Raw(since)) <= kMaxDuration) [[likely]] {
      return since;
    }
    return std::clamp(since, RunTime::kEarliest, RunTime::kLatest);
  }
  CommonTime ToCommon(RunTime time) const {
    return CommonTime{Raw(time) + (fit ? fit->CorrectionAt(time) : 0)};
  }
};

// As TraceClock::ToCommon, and quicker for many times that lie close together.
class ClockCursor {
 public:
  ClockCursor() = default;
  explicit ClockCursor(const TraceClock& clock) : fit_(clock.fit.get()) {}

  [[gnu::always_inline]] CommonTime ToCommon(RunTime time) {
    if (!knot_.Covers(time)) [[unlikely]] {
      MoveTo(time);
    }
    return CommonTime{Raw(time) + knot_.CorrectionAt(time)};
  }

 private:
  [[gnu::noinline]] void MoveTo(RunTime time) {
    knot_ = fit_ != nullptr ? fit_->KnotAt(time) : ClockFit::Knot{time, 0};
  }

  const ClockFit* fit_ = nullptr;
  ClockFit::Knot knot_{RunTime{}, 0, 0};
};

}  // namespace gpuprof
