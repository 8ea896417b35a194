// A *gap* is a thread's time outside calls, from one of its recorded events to the next.
#pragma once

#include <queue>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/graph/cost_finder.h"
#include "viewer-export/derive/graph/thread_span.h"

namespace gpuprof {

struct ThreadGap {
  Tid tid{};
  CommonTime start = CommonTime::kMin, end = CommonTime::kMin;
  uint64_t place = 0;  // The same for all between the same two events of the program.

  int64_t Length() const { return end - start; }
};

class ThreadGaps {
 public:
  ThreadGaps(const Sorter<ThreadSpan>& spans, CostFinder& costs)
      : spans_(spans.Read()), costs_(costs) {}

  // Questions come in the order of the spans. There is no gap before a thread's first or after its
  // last.
  std::optional<ThreadGap> At(Tid tid, CommonTime time);

 private:
  // Where a span begins or ends.
  struct Bound {
    CommonTime time = CommonTime::kMin;
    uint64_t event = 0;

    bool operator<(const Bound& other) const { return time > other.time; }
  };

  const ThreadSpan* Next();
  uint64_t EventOf(const ThreadSpan& span);
  void Pass(const Bound& bound) {
    if (bound.time >= latest_.time) latest_ = bound;
  }

  Sorter<ThreadSpan>::Reader spans_;
  CostFinder& costs_;
  Tid tid_{};
  Bound latest_;
  CommonTime in_call_until_ = CommonTime::kMin;
  std::priority_queue<Bound> ends_;
};

}  // namespace gpuprof
