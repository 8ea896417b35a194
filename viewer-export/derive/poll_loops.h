// Tells which polls were waiting. A thread that spins or sleeps between its polls does nothing but
// wait, and one that computes between them does not wait at all.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <tuple>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/model/joined_events.h"

namespace gpuprof {

// The waiting in one record of folded polls.
struct PolledWait {
  Call polls;
  uint64_t inside, between;  // The calls.
};

// The loops of one trace, each known by the order of the call that ended it.
class PollLoops {
  struct Fold {
    Polls polls;
    uint64_t order;
    RunTime loop_end;

    bool operator<(const Fold& other) const {
      return std::tie(polls.call.tid, order) < std::tie(other.polls.call.tid, other.order);
    }
  };
  struct IdleFold {
    PolledWait whole;
    uint64_t order;
    RunTime from, to;  // Of all the folds that it overlaps, and up to the next.

    bool operator<(const IdleFold& other) const { return order < other.order; }
  };
  struct Sleep {
    Tid tid;
    RunTime end;
    int64_t time;

    bool operator<(const Sleep& other) const {
      return std::tie(tid, end) < std::tie(other.tid, other.end);
    }
  };

 public:
  class Reader {
   public:
    explicit Reader(const PollLoops& loops) : folds_(loops.idle_.Read()) {}
    // Visits the waiting in a loop up to `until`. Returns when the loop first was idle, if it was.
    // Orders must rise.
    std::optional<RunTime> Take(uint64_t order, RunTime until,
                                const std::function<void(const PolledWait&)>& visit);

   private:
    Sorter<IdleFold>::Reader folds_;
  };

  void AddLoop(std::span<const Polls> folds, uint64_t order, RunTime end);
  void AddWait(const Wait& wait);
  void Finish();  // Before it is read.

 private:
  void AddIfIdle(std::span<const Fold> overlapping, RunTime from, RunTime to);

  Sorter<Fold> folds_;
  Sorter<Sleep> sleeps_;
  Sorter<IdleFold> idle_;
};

}  // namespace gpuprof
