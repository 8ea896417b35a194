// Takes times that were read before the hosts were aligned to the common clock.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "viewer-export/model/trace.h"

namespace gpuprof {

// Of a trace among all those of its run, before any are left out.
enum class TraceIndex : uint32_t {};

class Realignment {
 public:
  Realignment() = default;
  // `run_starts` are those of the traces' clocks before they were aligned.
  Realignment(Traces traces, std::span<const HostTime> run_starts) {
    for (size_t i = 0; i < traces.size(); ++i)
      clocks_.emplace_back(traces[i].clock, traces[i].clock.run_start - run_starts[i]);
  }

  // For one thread. It is quickest if a trace's times come together.
  class Cursor {
   public:
    explicit Cursor(const Realignment& all) : all_(all) {}

    void Apply(TraceIndex trace, std::same_as<CommonTime> auto&... times) {
      if (std::exchange(trace_, trace) != trace) {
        clock_ = ClockCursor(all_.clocks_[Raw(trace)].first);
        shift_ = all_.clocks_[Raw(trace)].second;
      }
      ((times = clock_.ToCommon(RunTime{Raw(times)} - shift_)), ...);
    }

   private:
    const Realignment& all_;
    TraceIndex trace_{UINT32_MAX};
    ClockCursor clock_;
    int64_t shift_ = 0;
  };

 private:
  std::vector<std::pair<TraceClock, int64_t>> clocks_;
};

}  // namespace gpuprof
