// Matches the frees of one trace to its allocations, in bounded memory.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "viewer-export/base/notes.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {

class AllocationJoin {
 public:
  AllocationJoin(const Window& window, const Captures& captures, Observer& observer)
      : window_(window), captures_(captures), observer_(observer) {}

  // Each thread's events must come in order. Add takes the TENSOR_ and CUDA_ kinds and CONTEXT_END.
  void BeginCall(const Event& begin);
  void Add(const Event& event);
  // After lost events, the latest call that is known need not be the one that a thread is in.
  void ForgetCall(uint32_t tid) { calls_.erase(tid); }
  void ForgetCalls() { calls_.clear(); }

  // Delivers the allocations that touch the window, and notes what could not be matched.
  void Finish(int64_t last_time, uint32_t rank, Notes& notes);

 private:
  using Moment = Allocation::Moment;

  struct LatestCall {
    const Label* label;
    int64_t time;
    StackId stack;
  };

  struct Change {
    // Those with the same of these two are about the same memory, one block after another.
    uint64_t space, key;
    Moment when;
    const Label *label, *call;
    uint64_t address, handle, bytes;
    uint32_t tid;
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
  Observer& observer_;
  std::unordered_map<uint32_t, LatestCall> calls_;  // By tid.
  Sorter<Change> changes_;
  std::set<std::pair<uint32_t, Moment>> context_ends_;
  uint64_t count_ = 0;
  int64_t last_time_ = 0;
  uint64_t unknown_frees_ = 0, missing_frees_ = 0, unknown_sizes_ = 0;
};

}  // namespace gpuprof
