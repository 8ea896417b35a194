// Which request each thread works for, as a trace is followed through time.
//
// A request's *home* is the thread on which it ends. Any other thread that works for it has a
// *turn*. In falling order of certainty, a thread works for:
// 1. the request of the task that it serves;
// 2. the one whose payload a range of its own has;
// 3. the one that it pushed;
// 4. in a pool, the one that woke it;
// 5. in a pool, the oldest of those that end right after the work, and that nobody else works for.
#pragma once

#include <set>
#include <unordered_set>

#include "viewer-export/derive/requests.h"
#include "viewer-export/derive/serving/stints.h"

namespace gpuprof::serving {

// Requests are numbered from 0 as they start.
using RequestNumber = uint64_t;
inline constexpr RequestNumber kNobody = UINT64_MAX;

class Owners {
 public:
  // In rising order of certainty.
  enum class Evidence : uint8_t { kRun, kJob, kWaker, kStated };

  struct Open : Requests::Instance {
    RequestNumber number;
    Tid helper{};  // It has a turn on that thread, until the next.
    RunTime helped_until = RunTime::kMin;
    Evidence evidence{};
    bool was_helped = false;
  };
  using ByEnd = std::set<std::pair<RunTime, RequestNumber>>;
  struct Thread {
    Stint stint{.end = RunTime::kMin};
    Name pool;
    RequestNumber turn = kNobody;
    RunTime turn_start{};
    std::optional<Spell> job;
    std::set<RequestNumber> hosted;  // The open requests whose home it is.
    ByEnd hosted_by_end;
  };

  // `homes` are the threads on which any request begins or ends.
  Owners(const Stints& stints, const std::unordered_set<Tid>& homes)
      : stints_(stints), homes_(homes) {}

  // Events come in the order of their starts, each after a move to that time. Those of one time
  // come in the order of these methods.
  void MoveTo(RunTime now) { now_ = now; }
  const Open& BeginRequest(const Requests::Instance& request);
  void BeginPart(const Requests::Instance& range);
  void BeginSpell(const Spell& spell);
  void BeginStint(const Stint& stint);
  // Null if none is open.
  const Open* FirstToEnd() const;
  void EndRequest(RequestNumber number);
  // After the events of a time: finds owners for the long stints that have lost theirs.
  void Settle();

  const Open* Find(RequestNumber number) const;
  const Open* OfTask(Task task) const;
  // These give null if nothing is known of the thread now.
  const Thread* At(Tid tid) const;
  const Thread* HelperOf(const Open& request) const;
  const Thread* WakerOf(const Thread& thread) const;
  const Open* OwnerOf(const Thread& thread) const;
  // The threads of pools that are alive now, but for the homes of requests.
  const std::vector<const Thread*>& Pooled();

 private:
  bool IsHelped(const Open& request) const { return request.helped_until > now_; }
  const Open* TurnOf(const Thread& thread) const;
  const Open* HostedOwnerOf(const Thread& thread) const;
  const Open* Waking(const Waker& waker) const;
  const Open* FirstFreeAfter(RunTime start, RunTime end) const;
  void InferTurn(Thread& thread);
  bool AwaitsLock(const Stint& stint) const;
  void GiveTurn(Tid tid, const Open* request, RunTime until, Evidence evidence);

  const Stints& stints_;
  const std::unordered_set<Tid>& homes_;
  RunTime now_{};
  RequestNumber count_ = 0;
  std::unordered_map<RequestNumber, Open> open_;
  ByEnd by_end_;
  std::set<std::pair<Payload, RequestNumber>> by_payload_;
  std::unordered_map<Task, RequestNumber> by_task_;
  std::unordered_multimap<RequestNumber, Task> tasks_of_;
  std::unordered_map<Tid, Thread> threads_;
  std::vector<const Thread*> pooled_;
  std::vector<Thread*> long_at_work_;  // Those of pools that are in a long stint.
  // The latest thread to get a lock after waiting for it at each place, and when.
  std::unordered_map<DoingId, std::pair<Tid, RunTime>> lock_takers_;
  // The threads that wait at each such place, by when they stop.
  std::unordered_map<DoingId, std::set<std::pair<RunTime, Tid>>> lock_queues_;
};

}  // namespace gpuprof::serving
