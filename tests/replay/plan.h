// Turns one recorded process into a sequence of things that a real program could do.
#pragma once

#include <vector>

#include "tests/replay/recording.h"

namespace gpuprof::replay {

struct Step {
  // Among steps at one time, things end from the inside out and then begin from the outside in.
  enum class Action : uint8_t { kExitCall, kEndAnnotation, kBeginAnnotation, kEnterCall, kPublish };
  int64_t time;
  ThreadIndex thread;
  Action action;
  size_t item;  // An index into the process's calls, annotations or operations.
};

struct Plan {
  std::vector<Step> steps;  // In time order, over all threads.
  size_t thread_count = 1;
  std::vector<std::vector<size_t>> launched;  // The operations of each call.
  int64_t last_time = std::numeric_limits<int64_t>::min();
};

// Changes what no program could have done: a call that overlaps another moves to an extra thread,
// and a pushed range that does not nest becomes a start/end range.
// The process must have no call or range that ends before it starts.
Plan MakePlan(Process& process);

}  // namespace gpuprof::replay
