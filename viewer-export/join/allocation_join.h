// Matches the frees of one trace to its allocations, in bounded memory.
//
// A block may be freed on another thread, whose events are read in no order. So all changes are
// sorted by address and then by time, and each allocation ends at the next change of its address.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <tuple>

#include "viewer-export/base/sorter.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

class AllocationJoin {
 public:
  struct Unmatched {
    uint64_t unknown_frees = 0;  // With no allocation.
    uint64_t missing_frees = 0;  // The address was given out again.
    uint64_t unknown_sizes = 0;
  };

  AllocationJoin(const Window& window, const Captures& captures, EventHandler& observer)
      : window_(window), captures_(captures), observer_(observer) {}

  // Each thread's events must come in order. Add takes the TENSOR_ and CUDA_ kinds and CONTEXT_END.
  void BeginCall(const Event& begin);
  void Add(const Event& event);
  // After lost events, the latest call that is known need not be the one that a thread is in.
  void ForgetCall(Tid tid) { calls_.erase(tid); }
  void ForgetCalls() { calls_.clear(); }

  // Delivers the allocations that touch the window.
  Unmatched Finish(RunTime last_time);

 private:
  using Moment = Allocation::Moment;

  struct LatestCall {
    const Label* label;
    RunTime time;
    StackId stack;
  };

  struct Change {
    // Those with the same of these two are about the same memory, one block after another.
    uint64_t space, key;
    Moment when;
    const Label *label, *call;
    uint64_t address, handle, bytes;
    Tid tid;
    StackId stack;
    format::Kind kind;

    bool Allocates() const {
      return kind == format::Kind::kTensorAllocate || kind == format::Kind::kCudaAllocate;
    }
    bool operator<(const Change& other) const {
      return std::tie(space, key, when) < std::tie(other.space, other.key, other.when);
    }
  };

  // Each of these takes the changes of one space and key from the front of `changes_`.
  void MatchAddress();
  void MatchPhysicalMemory();

  std::optional<Moment> EndOfContext(const Change& allocation) const;
  void Deliver(const Change& allocation, std::optional<Moment> freed);

  Window window_;
  const Captures& captures_;
  EventHandler& observer_;
  std::map<Tid, LatestCall> calls_;
  Sorter<Change> changes_;
  std::set<std::pair<uint32_t, Moment>> context_ends_;
  uint64_t count_ = 0;
  RunTime last_time_{};
  Unmatched unmatched_;
};

}  // namespace gpuprof
