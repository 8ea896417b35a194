#pragma once

#include <algorithm>
#include <cstdint>

#include "viewer-export/model/time.h"

namespace gpuprof {

// The union of intervals that come in the order of their starts.
struct Coverage {
  RunTime until = RunTime::kMin;
  uint64_t length = 0;

  bool Empty() const { return until == RunTime::kMin; }

  // Returns where the part begins that was not covered before. That part is empty if this is `end`.
  RunTime Add(RunTime start, RunTime end) {
    if (end <= until) return end;
    start = std::max(start, until);
    length += end - start;
    until = end;
    return start;
  }
};

}  // namespace gpuprof
