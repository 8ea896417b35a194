#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "viewer-export/model/time.h"

namespace gpuprof {

// A step lasts until the next begins, so that what the program does between two is in one.
struct StepSpan {
  RunTime start, end;
};

// The index of the first that ends after `time`, or their number.
inline size_t FirstAfter(std::span<const StepSpan> spans, RunTime time) {
  return std::ranges::upper_bound(spans, time, {}, &StepSpan::end) - spans.begin();
}

inline std::optional<size_t> IndexAround(std::span<const StepSpan> spans, RunTime time) {
  const size_t i = FirstAfter(spans, time);
  return i < spans.size() && spans[i].start <= time ? std::optional(i) : std::nullopt;
}

// The steps of one rank.
struct StepSpans {
  std::vector<StepSpan> on_host;  // A call, and the work that it launches, is in one of these.
  std::vector<StepSpan> on_gpu;   // Empty unless the host runs ahead. See GpuPace.

  // Those that say how long each step took.
  const std::vector<StepSpan>& Timed() const { return on_gpu.empty() ? on_host : on_gpu; }
};

}  // namespace gpuprof
