// The legs that may be on the critical path.
#pragma once

#include <algorithm>
#include <vector>

#include "viewer-export/base/tape.h"
#include "viewer-export/derive/graph/node.h"

namespace gpuprof {

// A stretch as it was recorded, without the wait that it began with.
struct Leg {
  CommonTime start, end;
  LaneId lane;
  CostId cost;
  LaneId awaited;  // That it was waiting for until `start`, if any.
  CostId holder;   // What the thread that held it up was doing, for Node::Op::kHeldBy.
  bool is_inferred;
  bool is_supplied = false;  // `awaited` has ended several waits before.
};

enum class LegId : uint64_t { kNone = 0 };

// Each leg follows one other. Once a lane has waited, nothing follows its earlier legs any more, so
// in a job of many ranks few need to be kept. The latest stay in memory until that shows.
class LegLog {
 public:
  // It holds some dozens of legs for each lane, since the latest few of each may yet be followed.
  explicit LegLog(size_t lanes)
      : most_in_memory_(std::clamp<size_t>(128 * lanes, 30'000, 250'000)) {}

  LegId Add(const Leg& leg, LegId follows) {
    latest_.push_back({leg, follows});
    return LegId{first_ + latest_.size() - 1};
  }

  bool IsFull() const { return latest_.size() >= most_in_memory_; }
  // Before Flush, for each leg that a later one may follow.
  void Keep(LegId id) {
    if (Raw(id) >= first_) kept_.push_back(Raw(id) - first_);
  }
  // Makes room. Of the older legs, those and all that lead up to them go to the tape.
  void Flush() { FlushFirst(latest_.size() - latest_.size() / 4); }

  // In place of the last Flush.
  Tape<Leg> Finish() {
    FlushFirst(latest_.size());
    packing_.Wait();
    tape_.Finish();
    return std::move(tape_);
  }

 private:
  struct Entry {
    Leg leg;
    LegId follows;
  };

  void FlushFirst(size_t count) {
    std::vector<uint8_t> is_kept(latest_.size());
    while (!kept_.empty()) {
      const size_t index = kept_.back();
      kept_.pop_back();
      if (std::exchange(is_kept[index], 1) == 0) Keep(latest_[index].follows);
    }
    packing_.Wait();
    leaving_.clear();
    for (size_t i = 0; i < count; ++i) {
      if (is_kept[i] != 0) leaving_.push_back(latest_[i].leg);
    }
    packing_.Start([this] {
      for (const Leg& leg : leaving_) tape_.Add(leg);
    });
    first_ += count;
    latest_.erase(latest_.begin(), latest_.begin() + static_cast<ptrdiff_t>(count));
  }

  size_t most_in_memory_;
  uint64_t first_ = 1;  // The id of the first in memory.
  std::vector<Entry> latest_;
  std::vector<size_t> kept_;
  std::vector<Leg> leaving_;
  Tape<Leg> tape_;
  SideTask packing_;  // It has those two to itself.
};

}  // namespace gpuprof
