#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "viewer-export/input/gprof/event_decoder.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/join/operator_pairing.h"

namespace gpuprof {

// Pairs the begins and ends of one trace into ranges and calls. It never guesses: what cannot be
// paired for certain is counted instead.
class Pairing {
 public:
  static constexpr size_t kMaxOpen = 1 << 20;  // Ranges and calls at one time.

  struct Unpaired {
    uint64_t ends = 0;        // With no begin.
    uint64_t abandoned = 0;   // Begins whose ends may have been among lost events.
    uint64_t over_limit = 0;  // Begins given up at kMaxOpen.
  };

  // `output` gets the ranges in the window, once for each capture that they are in, and every call.
  Pairing(Window window, const Captures& captures, Observer& output)
      : window_(window),
        captures_(captures),
        output_(output),
        operators_(window, captures, output) {}

  // Takes the kinds from kRangePush to kCallEnd, kRangeHeld, kThreadEnd, kGap, those of operators,
  // of MPI's transfers, and kTensorAllocate.
  void Add(const Event& event);
  // The ranges and operators that are open on the thread of this event.
  Origin OpenAt(const Event& event);
  // Events of any thread are missing here.
  void Gap();
  // Delivers what is still open, ended at `last_time`.
  Unpaired Finish(int64_t last_time);

 private:
  struct OpenRange {
    Annotation annotation;
    Position first;
    int64_t self;
    uint64_t calls_before;  // On its thread.
  };
  struct StartedRange {
    OpenRange range;
    uint32_t tid;
    uint64_t gaps_before;
  };
  struct Thread {
    uint32_t tid;
    Position now;
    uint64_t calls_begun = 0;
    int64_t next_edge = -kMaxTime;  // From this time, it is in another capture or gap.
    bool in_capture = false;
    std::list<OpenRange> ranges;  // Of all domains, oldest first.
    std::unordered_map<Name, std::vector<std::list<OpenRange>::iterator>> domains;
    std::vector<Call> calls;
    std::vector<Transfer> transfers;  // Of its open MPI call. Those do not nest.
  };

  Thread& ThreadOf(uint32_t tid);
  void Advance(Thread& thread, int64_t time);
  void Charge(Thread& thread, int64_t time);
  void CrossEdges(Thread& thread, int64_t time);
  void LeaveCapture(Thread& thread);
  void EnterCapture(Thread& thread);
  void AddHeld(const Event& event);
  void Push(Thread& thread, const Event& event);
  void Pop(Thread& thread, Name domain);
  void Start(const Thread& thread, Position first, const Event& event);
  void End(const Thread& thread, uint64_t id);
  void BeginCall(Thread& thread, const Event& event);
  void EndCall(Thread& thread, uint32_t result, bool open);
  void CutCalls(Thread& thread);
  void EndThread(Thread& thread);
  void CloseAll(Thread& thread, int64_t last_time);
  void Deliver(const OpenRange& range, uint32_t tid, Position last, bool nests, bool open,
               bool may_hold_calls);
  uint64_t Abandon(Thread& thread);
  void EnforceLimit();

  Window window_;
  const Captures& captures_;
  Observer& output_;
  OperatorPairing operators_;
  std::unordered_map<uint32_t, Thread> threads_;
  Thread* recent_ = nullptr;
  std::list<Thread> ended_threads_;  // Those that left something open.
  std::unordered_map<uint64_t, StartedRange> started_;
  std::unordered_map<uint64_t, int64_t> early_ends_;  // Read before their starts.
  // By id: each RANGE_HELD that no push has replaced, or nothing if the push was read first.
  std::map<uint64_t, std::optional<Event>> held_;
  uint64_t thread_count_ = 0, gaps_ = 0;
  size_t stacked_ = 0;  // Ranges and calls in all threads.
  Unpaired unpaired_;
};

}  // namespace gpuprof
