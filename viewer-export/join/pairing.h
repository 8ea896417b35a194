// Pairs the begins and ends of one trace into ranges and calls, as they are read.
//
// Each thread has a stack of calls, and a stack of pushed ranges for each domain. Started ranges
// and operators pair by id, since they may end on another thread, even in a track that is read
// earlier. Every event moves its thread's Position on, and the time passed goes to the innermost
// range and call as self time. Where a thread crosses the end of a capture, its open ranges are
// delivered as far as they got, and go on in the next, as long as the RangeCutter allows. After
// lost events, what was open is given up and counted.
//
// A task's ranges are the thread's like any others, until those of two tasks overlap. From then on
// the thread has a stack for each task, and their ranges are *concurrent*.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "viewer-export/join/observer.h"
#include "viewer-export/join/operator_pairing.h"

namespace gpuprof {

// It never guesses: what cannot be paired for certain is counted instead.
class Pairing {
 public:
  static constexpr size_t kMaxOpen = 1 << 20;  // Ranges and calls at one time.
  static constexpr size_t kMaxOrigin = 128;

  struct Unpaired {
    uint64_t ends = 0;         // With no begin.
    uint64_t abandoned = 0;    // Begins whose ends may have been among lost events.
    uint64_t over_limit = 0;   // Begins given up at kMaxOpen.
    uint64_t uncut = 0;        // Ranges that count once, for all the captures that they are in.
    uint64_t origins_cut = 0;  // Events with over kMaxOrigin ranges around them.
  };

  // `output` gets the ranges in the window, once for each capture that they are in, and every call.
  Pairing(Window window, const Captures& captures, EventHandler& output)
      : window_(window),
        captures_(captures),
        output_(output),
        cutter_(window, captures),
        operators_(window, captures, cutter_, output) {}

  // Takes the kinds from kRangePush to kCallEnd, kRangeHeld, kThreadEnd, kGap, those of operators,
  // of MPI's transfers, and kTensorAllocate.
  void Add(const Event& event);
  // The operators and the innermost kMaxOrigin ranges that are open on the thread of this event.
  Origin OpenAt(const Event& event);
  // Events of any thread are missing here.
  void OnLostEvents();
  // Delivers what is still open, ended at `last_time`.
  Unpaired Finish(RunTime last_time);

 private:
  struct OpenRange {
    Annotation annotation;
    Position first;
    int64_t self;
    uint64_t calls_before;  // On its thread.
    Task parent_task{};
    int64_t inner = 0;  // The time of its task's ranges that have ended inside it.
  };
  struct StartedRange {
    OpenRange range;
    Tid tid;
    uint64_t gaps_before;
  };
  struct Thread {
    Tid tid;
    Position now;
    uint64_t calls_begun = 0;
    RunTime next_edge = RunTime::kEarliest;  // From this time, it is in another capture or gap.
    bool in_capture = false;
    std::list<OpenRange> ranges;  // Of all domains, oldest first.
    std::map<Name, std::vector<std::list<OpenRange>::iterator>> domains;
    bool has_concurrency = false;
    std::map<Task, std::vector<OpenRange>> tasks;  // Of all domains, oldest first. None is empty.
    std::vector<uint64_t> started;  // The ids of the ranges that it started. Some have ended.
    size_t tidy_started_at = 0;
    std::vector<Communication> calls;  // Only `call` is set until one ends.
    std::vector<Transfer> transfers;   // Of its open MPI call. Those do not nest.
  };

  Thread& ThreadOf(Tid tid);
  void Advance(Thread& thread, RunTime time);
  void Charge(Thread& thread, RunTime time);
  void ChargeRanges(Thread& thread, int64_t time);
  void CrossEdges(Thread& thread, RunTime time);
  void SkipEdges(Thread& thread, RunTime time);
  void LeaveCapture(Thread& thread);
  void EnterCapture(Thread& thread);
  void AddHeld(const Event& event);
  void BeginOperator(Thread& thread, const Event& event);
  void Push(Thread& thread, const Event& event);
  void Pop(Thread& thread, Name domain, Task task);
  void SeparateTasks(Thread& thread);
  bool PopConcurrent(Thread& thread, Name domain, Task task, bool open);
  void DeliverConcurrent(const OpenRange& range, const Thread& thread, bool open);
  void Start(Thread& thread, Position first, const Event& event);
  void End(const Thread& thread, uint64_t id);
  void BeginCall(Thread& thread, const Event& event);
  void EndCall(Thread& thread, uint32_t result, bool open);
  void CutCalls(Thread& thread);
  void EndThread(Thread& thread);
  void CloseAll(Thread& thread, RunTime last_time);
  void Deliver(const OpenRange& range, Tid tid, Position last, bool nests, bool open,
               bool may_hold_calls, Tid end_tid = {});
  uint64_t Abandon(Thread& thread);
  void EnforceLimit();

  Window window_;
  const Captures& captures_;
  EventHandler& output_;
  RangeCutter cutter_;
  OperatorPairing operators_;
  std::unordered_map<Tid, Thread> threads_;
  Thread* recent_ = nullptr;
  std::list<OpenRange> spare_ranges_;  // They spare an allocation for each push.
  std::list<Thread> ended_threads_;    // Those that left something open.
  std::unordered_map<uint64_t, StartedRange> started_;
  std::unordered_map<uint64_t, std::pair<RunTime, Tid>> early_ends_;  // Read before their starts.
  // By id: each RANGE_HELD that no push has replaced, or nothing if the push was read first.
  std::map<uint64_t, std::optional<Event>> held_;
  uint64_t thread_count_ = 0, gaps_ = 0;
  size_t stacked_ = 0;  // Ranges and calls in all threads.
  Unpaired unpaired_;
};

}  // namespace gpuprof
