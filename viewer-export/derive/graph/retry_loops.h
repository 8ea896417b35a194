// Finds the loops in which a thread waits for one thing by trying again and again, as in
// `while not future.done(): sleep(0.01)` or around `queue.get(timeout=0.1)`.
//
// A *try* is a sleep, or a wait for work. Tries at one line make a loop if the thread does next to
// nothing between them, and wakes no other. The loop is one wait if something explains its end:
// either its last try was woken, or a helper ran out of the thread's work during that try.
// A producer that never runs out of work leaves no such sign. So where a line has loop after loop,
// those wait for the threads that are busy as they end. Otherwise the tries stay as they are, since
// they may only pace the program.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "viewer-export/derive/sites.h"
#include "viewer-export/derive/thread_states.h"

namespace gpuprof {

struct RetryLoop {
  RunTime start, end;
  Tid tid;
  std::vector<Tid> helpers;  // That it waited for. None if its last try has a waker.
};

class RetryLoops {
 public:
  using Visit = std::function<void(const RetryLoop&)>;

  void Add(const PipeUse& use) {
    if ((use.pipe & format::kConnection) == 0) writers_[use.pipe].insert(use.tid);
  }
  // At End.
  void Find(ThreadStates& states, Sites& sites, const Trace& trace, Families::Members children,
            const Visit& visit);

 private:
  // What a thread does, and what becomes of its helpers.
  struct Event {
    enum class Kind : uint8_t {
      kWakes,
      kHelperIdles,
      kHelperWorks,
      kHelperPauses,
      kChildEnds,
      kSleeps,
      kTimesOut,
      kIsWoken
    };

    Tid tid;
    RunTime time;  // The end of a try.
    Kind kind;
    Tid helper{};
    RunTime start{};        // Of a try.
    RunTime looked{};       // When the thread could first see whether the try had succeeded.
    bool is_first = false;  // The thread did something else before this try.
    Name site{};            // Of a try.

    bool operator<(const Event& other) const {
      return std::tie(tid, time, kind) < std::tie(other.tid, other.time, other.kind);
    }
  };
  class Follower;
  class PollingLine;
  using Moments = Sequence<Moment>::Reader;

  void AddThread(Moments& moments, ThreadStates& states, Sites& sites);
  void AddWaker(const Moment& wait, RunTime idle_since);
  void AddChild(const Trace& parent, const Trace& child);

  std::map<uint64_t, std::set<Tid>> writers_;  // By pipe.
  Sorter<Event> events_;
};

}  // namespace gpuprof
