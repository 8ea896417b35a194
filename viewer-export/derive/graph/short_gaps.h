// Says which part of a short time between two calls lies within a graph's targets.
//
// Such a *gap* holds a sample or two at most, so its own samples tell little. Their error cancels
// in a total, but not in a prediction: at each meeting, the rank that seems to gain least would
// win. So a short gap is shared out as all the gaps between the same two stacks are together.
#pragma once

#include <functional>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/graph/cost_finder.h"

namespace gpuprof {

class ShortGaps {
 public:
  struct Share {
    Tid tid;
    CommonTime start, end;
    uint64_t targets;
  };

  void AddCall(Tid tid, CommonTime start, CommonTime end, StackId stack) {
    items_.Add({tid, stack, start, end - start, true});
  }
  void AddSample(Tid tid, CommonTime time, int64_t weight, StackId stack) {
    items_.Add({tid, stack, time, weight, false});
  }
  // Once. The shares of a gap cover it.
  void ShareOut(CostFinder& costs, const std::function<void(const Share&)>& visit);

 private:
  struct Item {
    Tid tid;
    StackId stack;
    CommonTime start;
    int64_t length;
    bool is_call;

    bool operator<(const Item& other) const {
      return std::tie(tid, start) < std::tie(other.tid, other.start);
    }
  };

  template <typename Visit>
  void ForEachGap(Visit visit) const;

  Sorter<Item> items_;
};

}  // namespace gpuprof
