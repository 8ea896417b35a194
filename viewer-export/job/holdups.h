// Waits whose cause only the order of several ranks' calls can tell:
//
// - A scan, a fence or another collective that need not synchronise waited for the last member that
//   came before it returned.
// - A call that needed a lock waited for the last rank that gave up a conflicting one meanwhile.
// - A one-sided call waited for its target to come back into MPI.
//
// Each trace sends its *steps* to a few ranks, whose readers sort them by time and sweep over them.
// The *holdups* that they find go back to the ranks concerned.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "viewer-export/job/presence.h"
#include "viewer-export/job/rank_mail.h"
#include "viewer-export/job/realignment.h"

namespace gpuprof {

// A call waited for another rank or, without a `wait`, made it wait.
struct Holdup {
  CommonTime call_start;
  uint64_t wait;
  Tid tid;
  Rank other;

  bool operator<(const Holdup& later) const {
    return std::tie(tid, call_start, wait, other) <
           std::tie(later.tid, later.call_start, later.wait, later.other);
  }
};

// Whether a call with this transfer can have a holdup. So can one that ends an absence, in a
// process that has windows.
bool MayBeHeldUp(const Transfer& transfer);

class HoldupSearch {
 public:
  enum class Lock : uint8_t { kNone, kShared, kExclusive };
  struct Step {
    enum class Kind : uint8_t { kArrival, kRelease, kReturn, kCall };

    CommunicatorId communicator;  // Or window.
    uint64_t number;              // Of a collective. The steps of all windows have 0.
    CommonTime time;              // The end of a kCall, and the start of the call for the others.
    CommonTime call_start;
    CommonTime since;  // When a kCall could begin to wait, or when a kReturn's thread left.
    CommonTime asked;  // For the lock.
    CommonTime done;   // The end of a kRelease.
    TraceIndex trace;
    Rank rank;
    Tid tid;
    std::optional<Rank> target;
    Kind kind;
    Lock lock;
  };

  // Takes the calls of one trace.
  class Writer {
   public:
    Writer(HoldupSearch& search, const Trace& trace, TraceIndex index)
        : search_(search), trace_(trace), index_(index), steps_(search.steps_) {}
    void Add(const Communication& communication, const Presence::Approach& approach);
    void Flush() { steps_.Flush(); }

   private:
    struct Epoch {
      Lock lock;
      CommonTime asked;
      std::set<Rank> accessed;  // Under a lock on all ranks, since it was last flushed.
    };

    void AddCollective(Step step, const Transfer& collective);
    void AddOneSided(Step step, const Transfer& transfer);
    void Send(const Step& step);

    const HoldupSearch& search_;
    const Trace& trace_;
    TraceIndex index_;
    RankMail<Step>::Writer steps_;
    std::map<std::pair<CommunicatorId, std::optional<Rank>>, Epoch> epochs_;
    bool has_windows_ = false;
  };

  explicit HoldupSearch(Traces traces);

  // Once all members of the team have flushed their writers.
  void Finish(const Realignment& realignment, RankMail<Holdup>& holdups, Team& team);

 private:
  Traces traces_;
  std::vector<Rank> homes_;
  RankMail<Step> steps_;
};

}  // namespace gpuprof
