// What the threads of one rank were doing while others waited for them.
//
// A wait names the thread that ended it, or a pipe, whose latest writer is taken to be that thread.
// Each such wait asks what its waker was doing meanwhile. Where the waker was itself waiting for a
// third thread, the question passes on, so it ends at the work that held all of them up. Questions
// and timelines are sorted by thread, and joined once for each link of the chains.
#pragma once

#include <functional>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/model/joined_events.h"

namespace gpuprof {

class WakeChains {
 public:
  // A stretch of a thread's time that belongs to one of the caller's rows.
  struct Stint {
    Tid tid;
    uint32_t row;
    RunTime start, end;
    Waker waker;
    bool asks;       // Its waker is to be followed.
    bool asks_once;  // Only as far as that thread.

    bool operator<(const Stint& other) const {
      return std::tie(tid, start) < std::tie(other.tid, other.start);
    }
  };
  // For `time` of a wait in row `waiter`, the chain ended at `thread`, which was in `row`.
  struct Link {
    uint32_t waiter, row;
    Tid thread;
    int64_t time;
    bool is_inferred;
  };

  // A thread's stints come in order.
  void Add(const Stint& stint);
  void Add(const PipeUse& use);
  // A process's pipes close as it ends.
  void AddExit(Pid pid, RunTime time) { exits_.emplace_back(time, MainThreadOf(pid)); }
  // Takes all that `other` has, whose row `i` is `rows[i]` here.
  void Merge(WakeChains& other, const std::vector<uint32_t>& rows);
  // Visits the links, and leaves this empty.
  void Follow(const std::function<void(const Link&)>& visit);

 private:
  struct PipeEvent {
    uint64_t pipe;
    RunTime time;
    bool is_wait;
    Stint stint;  // Of a write, only the thread.

    bool operator<(const PipeEvent& other) const {
      return std::tie(pipe, time, is_wait, stint.tid) <
             std::tie(other.pipe, other.time, other.is_wait, other.stint.tid);
    }
  };

  void Keep(const Stint& stint);
  void KeepLatest();
  void FindWriters();
  void Answer(Sorter<Stint>& questions, Sorter<Stint>* further,
              const std::function<void(const Link&)>& visit) const;

  std::optional<Stint> latest_;  // The next may add to it.
  Sorter<Stint> stints_;
  // Each is a stint of the waiter's, under the id of the thread that it asks about.
  Sorter<Stint> questions_;
  Sorter<PipeEvent> pipes_;
  std::vector<std::pair<RunTime, Tid>> exits_;
};

}  // namespace gpuprof
