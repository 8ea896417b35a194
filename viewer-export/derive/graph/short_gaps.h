// Says what a thread computed in a gap that is too short to have more than a few samples.
//
// Those few would give each gap wholly to one line or another. The error cancels in a total, but
// not in a prediction: at each meeting, the rank that seems to gain least would win. So gaps of one
// place and of about one length form a *pool*, and each is shared out as all its samples are.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "viewer-export/derive/graph/thread_gaps.h"

namespace gpuprof {

class ShortGaps {
 public:
  struct Part {
    StackId stack;
    State state;
    int64_t length;
  };

  explicit ShortGaps(CostFinder& costs) : costs_(costs) {}

  void Add(const Sample& sample, CommonTime time);
  // Once, when the spans are sorted.
  void FillPools(const Sorter<ThreadSpan>& spans);
  // What the thread does first in the CPU time from `start` until `end`, if that is in a pool's
  // gap. Questions come in the order of the spans.
  std::optional<Part> Take(Tid tid, CommonTime start, CommonTime end);

 private:
  struct Seen {
    Tid tid;
    StackId stack;
    CommonTime time;
    int64_t weight;
    State state;

    bool operator<(const Seen& other) const {
      return std::tie(tid, time) < std::tie(other.tid, other.time);
    }
  };
  struct Weight {
    double time = 0;
    double position = 0;  // Within the gap, from 0 to 1, times the time.
  };
  // The stacks that a change is likely to scale alike. They take turns at its part of a gap.
  struct Share {
    std::vector<Part> stacks;  // With the sum of the weights up to each.
    Weight weight;
    uint32_t turns = 0;
    int64_t given = 0, due = 0;  // In all gaps so far, and in the present one.
  };
  struct Pool {
    std::map<std::pair<StackId, State>, Weight> weights;  // Until it has its shares.
    std::vector<Share> shares;                            // In the order in which a gap has them.
    double sampled = 0;
    uint64_t gaps = 0;  // With samples.
    CommonTime latest_gap = CommonTime::kMin;
    int64_t given = 0, elapsed = 0;  // CPU time, and all time.
  };

  static uint64_t KeyOf(const ThreadGap& gap);
  void Divide(Pool& pool);
  static void Plan(Pool& pool, int64_t length);
  void NextShare();

  CostFinder& costs_;
  Sorter<Seen> samples_;
  std::unordered_map<uint64_t, Pool> pools_;
  std::optional<ThreadGaps> gaps_;
  // What Take has reached.
  ThreadGap gap_;
  Pool* pool_ = nullptr;
  Share* share_ = nullptr;
  Part part_{};
};

}  // namespace gpuprof
