// The chain of stretches that the run's end waited for, found by reading the legs backward.
#pragma once

#include <vector>

#include "viewer-export/derive/graph/simulation.h"

namespace gpuprof {

struct PathSegment {
  CommonTime start, end;
  LaneId lane;
  uint32_t part;
  CostId cost;
};

struct PathRow {
  struct Key {
    CostId cost;
    uint32_t part;
    CostId holder;  // As for a Leg.
    // Of a helper's time: the wait for it by a thread that otherwise has work of its own.
    CostId waiter;
    CostId caller;    // Of time in a pool: the wait that led there, from outside any pool.
    bool is_working;  // It lies within Graph::Working.

    auto operator<=>(const Key&) const = default;
  };

  // The cost whose site the user would know this by.
  CostId Placed() const { return key.caller != CostTable::kNotRecorded ? key.caller : key.cost; }

  Key key;
  uint64_t time = 0;
  uint64_t inferred = 0;              // The part of it that the path came to by an inferred edge.
  CommonTime end = CommonTime::kMin;  // Of its last.
  // Of a helper's time: what the leading thread that depended on it mostly did meanwhile, by a
  // majority vote, and the time by which that is ahead.
  CostId leaders_cost = CostTable::kNotRecorded;
  int64_t majority = 0;
  uint64_t waits = 0;  // How often it began by waiting for another lane.
  // In how many of the path's excursions from the GPU it has time, and the number of the latest.
  uint64_t excursions = 0, latest_excursion = 0;
};

class CriticalPath {
 public:
  CriticalPath(const Graph& graph, bool keeps_segments);

  // In the order of their keys. They add up to the run's time, which leaves out that outside its
  // captures.
  const std::vector<PathRow>& Rows() const { return rows_; }
  uint64_t Duration() const { return duration_; }
  uint64_t Inferred() const;
  // It never leaves one thread, and there is no GPU that it might have passed through.
  bool SaysLittle() const { return says_little_; }
  // In order of time, if they were kept.
  template <typename Visit>
  void ForEachSegment(Visit visit) const {
    segments_.ForEachBackward(visit);
  }

 private:
  std::vector<PathRow> rows_;
  uint64_t duration_ = 0;
  bool says_little_ = true;
  Tape<PathSegment> segments_;
};

}  // namespace gpuprof
