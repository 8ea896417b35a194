// The posts that a pass has seen, and that are still to be awaited.
#pragma once

#include <algorithm>
#include <vector>

#include "viewer-export/derive/graph/leg_log.h"

namespace gpuprof {

using ScenarioTimes = std::vector<double>;

// Where a lane had got to.
struct Reach {
  CommonTime time = CommonTime::kMin;
  LaneId lane = kNoLane;
  LegId leg = LegId::kNone;  // That ends there.
};

// The latest of some posts.
struct Arrival : Reach {
  bool is_inferred = false;
  ScenarioTimes predicted;

  [[gnu::always_inline]] void Add(Reach other, bool other_is_inferred, const ScenarioTimes& times) {
    const size_t count = times.size();
    if (predicted.size() != count) predicted.resize(count);
    double* own = predicted.data();
    const double* theirs = times.data();
    // NOLINTNEXTLINE(bugprone-branch-clone): the check cannot see into these loops.
    if (lane == kNoLane) {  // The first post replaces what an earlier use has left.
#pragma omp simd
      for (size_t k = 0; k < count; ++k) own[k] = theirs[k];
    } else {
#pragma omp simd
      for (size_t k = 0; k < count; ++k) own[k] = own[k] < theirs[k] ? theirs[k] : own[k];
    }
    if (std::pair(other.time, !other_is_inferred) <= std::pair(time, !is_inferred)) return;
    static_cast<Reach&>(*this) = other;
    is_inferred = other_is_inferred;
  }
  void Clear() { static_cast<Reach&>(*this) = {}; }
};

// Most keys live for a few nodes. So this is a table with linear probing, whose entries are used
// again: std::unordered_map would allocate for each edge.
class OpenEdges {
 public:
  // Gives `use` the posts of the node's key, and forgets them after their last use.
  template <typename Use>
  void With(const Node& node, Use use) {
    size_t at = Find(node.key);
    if (slots_[at].entry == kFree) at = Insert(node);
    Entry& entry = entries_[slots_[at].entry];
    use(entry.posts);
    entry.used_at = ++clock_;
    if (node.uses != Edge::kLasting && ++entry.uses == node.uses) Erase(at);
  }

  void PrefetchSlot(MeetingKey key) const { Prefetch(&slots_[HomeOf(key)]); }

  void KeepLegs(LegLog& legs) const {
    for (const Slot& slot : slots_) {
      if (slot.entry != kFree) legs.Keep(entries_[slot.entry].posts.leg);
    }
  }

 private:
  static constexpr uint32_t kFree = UINT32_MAX;
  struct Slot {
    MeetingKey key{};
    uint32_t entry = kFree;
  };
  struct Entry {
    Arrival posts;
    uint64_t used_at = 0;
    uint32_t uses = 0;
    bool is_lasting = false;
  };

  size_t After(size_t at) const { return (at + 1) & (slots_.size() - 1); }
  size_t HomeOf(MeetingKey key) const {
    return (Raw(key) * 0x9E3779B97F4A7C15 >> 32) & (slots_.size() - 1);
  }
  size_t Find(MeetingKey key) const {
    size_t at = HomeOf(key);
    while (slots_[at].entry != kFree && slots_[at].key != key) at = After(at);
    return at;
  }
  size_t Insert(const Node& node);
  void Erase(size_t at);
  void MakeRoom();

  std::vector<Slot> slots_{1024};
  std::vector<Entry> entries_;
  std::vector<uint32_t> free_entries_;
  uint64_t clock_ = 0;
};

}  // namespace gpuprof
