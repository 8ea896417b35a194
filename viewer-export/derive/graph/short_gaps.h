// Says what a thread computed in a gap that is too short to have more than a few samples.
//
// Those few would give each gap wholly to one line or another. The error cancels in a total, but
// not in a prediction: at each meeting, the rank that seems to gain least would win. So gaps of one
// place form a *pool*, and each is shared out as all its samples are. Work that only some steps do
// makes their gaps longer, so a pool ends at a length from which the samples truly differ.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "viewer-export/derive/graph/process_graph.h"
#include "viewer-export/derive/graph/thread_gaps.h"
#include "viewer-export/derive/sample_mix.h"
#include "viewer-export/derive/state_sweep.h"

namespace gpuprof {

class ShortGaps {
 public:
  struct Part {
    Moment moment;  // Without its times.
    int64_t length;
  };

  // The spans are sorted, and outlive it.
  ShortGaps(const ProcessGraph& graph, CostFinder& costs, const Sequence<Witness>& witnesses,
            const Sorter<ThreadSpan>& spans);

  // What the thread does first in the CPU time from `start` until `end`, if that is in a pool's
  // gap. Questions come in the order of the spans.
  std::optional<Part> Take(Tid tid, CommonTime start, CommonTime end);

 private:
  // What tells the moments of a thread's witnesses apart.
  using Seen = std::tuple<StackId, State, uint32_t>;
  struct Weight {
    double time = 0, squares = 0;  // Of the samples' times.
    double position = 0;           // Within the gap, from 0 to 1, times the time.

    void Add(const Weight& other) {
      *this = {time + other.time, squares + other.squares, position + other.position};
    }
  };
  struct Samples {
    std::map<Seen, std::pair<Moment, Weight>> weights;
    SampleMix mix;              // Of those, once all are in.
    std::set<CommonTime> gaps;  // The starts of a few that have some.

    void Merge(Samples& other);
  };
  // By thread and place, and then by class of length.
  using Places = std::map<std::pair<Tid, uint64_t>, std::map<int, Samples>>;
  // The stacks that a change is likely to scale alike. They take turns at its part of a gap.
  struct Share {
    std::vector<std::pair<double, Moment>> stacks;  // With the sum of the weights up to each.
    Weight weight;
    uint32_t turns = 0;
    int64_t given = 0, due = 0;  // In all gaps so far, and in the present one.
  };
  struct Pool {
    std::vector<Share> shares;  // In the order in which a gap has them.
    double sampled = 0;
    int64_t given = 0, elapsed = 0;  // CPU time, and all time.
  };

  static void Add(const Witness& witness, CommonTime time, const ThreadGap& gap, Places& places);
  SampleMix MixOf(const Samples& samples);
  void FormPools(Tid tid, uint64_t place, std::map<int, Samples>& classes);
  Pool PoolOf(const Samples& samples);
  static void Plan(Pool& pool, int64_t length);
  void NextShare();

  CostFinder& costs_;
  std::deque<Pool> pools_;
  std::unordered_map<MeetingKey, Pool*> pools_by_key_;
  std::optional<ThreadGaps> gaps_;
  // What Take has reached.
  ThreadGap gap_;
  Pool* pool_ = nullptr;
  Share* share_ = nullptr;
  Part part_{};
};

}  // namespace gpuprof
