// The moments of a trace's threads in the order of time, and the jobs that they form.
#pragma once

#include <map>
#include <vector>

#include "viewer-export/derive/sites.h"
#include "viewer-export/derive/thread_states.h"

namespace gpuprof::serving {

// What a thread does, as a report words it.
struct Doing {
  State state = State::kNone;  // None for a request that no thread is working for.
  bool is_compiling = false;
  Name function, site;  // An await at an unknown line has no function.

  auto operator<=>(const Doing&) const = default;
};
using DoingId = uint32_t;
inline constexpr DoingId kAwaiting = 0, kNotFollowed = 1;

struct Stint {
  // What a thread that may have nothing to do is waiting for.
  enum class Awaits : uint8_t { kNothing, kNetwork, kThread };

  RunTime start, end;
  Tid tid, waker;
  Task task;
  DoingId doing;
  Awaits awaits;
  bool is_waker_inferred;
  bool is_users;       // Its stack has the user's code.
  bool may_have_task;  // Its record could not tell.

  bool operator<(const Stint& other) const { return start < other.start; }
};

// Stints of one thread that are likely to be for one request.
struct Spell {
  RunTime start, end;
  Tid tid;
  // It is all that the thread did between two waits for work, rather than a run in one function.
  bool is_job;
  Waker waker;  // Who handed the job over.

  bool operator<(const Spell& other) const {
    return start != other.start ? start < other.start : is_job && !other.is_job;
  }
};

// An await, and its line.
struct Suspension {
  RunTime start, end;
  Task task;
  DoingId doing;

  bool operator<(const Suspension& other) const { return start < other.start; }
};

class Stints {
 public:
  struct Thread {
    Name pool;                // Where it waits for other threads to hand it work, if it does.
    bool is_one_job = false;  // It started, worked and ended.
    RunTime end{};
  };

  // At End. `sites` has no stacks.
  Stints(ThreadStates& states, Sites& sites, Sequence<Await>& awaits);

  Sorter<Stint>::Reader ReadStints() const { return stints_.Read(); }
  Sorter<Spell>::Reader ReadSpells() const { return spells_.Read(); }
  Sorter<Suspension>::Reader ReadSuspensions() const { return suspensions_.Read(); }
  const Thread& ThreadOf(Tid tid) const { return threads_.at(tid); }
  const Doing& operator[](DoingId id) const { return doings_[id]; }
  size_t Doings() const { return doings_.size(); }

 private:
  // Of the thread whose moments are coming.
  struct Progress {
    Tid tid{};
    Name pool;
    bool runs_programs_code = false, has_waited = false;
    std::optional<Spell> job, run;
    std::optional<RunTime> users_end;  // In the job.
    Name run_function;
    Waker waker;
    RunTime end{};
  };

  DoingId IdOf(const Doing& doing);
  DoingId DoingOf(const ThreadMoment& moment);
  void Add(const ThreadMoment& moment);
  void EndRun();
  void EndJob();
  void EndThread();

  ThreadStates& states_;
  Sites& sites_;
  std::vector<Doing> doings_;
  std::map<Doing, DoingId> ids_;
  std::map<std::tuple<StackId, const Label*, State, bool>, DoingId> known_;
  Sorter<Stint> stints_;
  Sorter<Spell> spells_;
  Sorter<Suspension> suspensions_;
  std::unordered_map<Tid, Thread> threads_;
  Progress now_;
};

}  // namespace gpuprof::serving
