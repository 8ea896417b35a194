#include "viewer-export/derive/graph/open_edges.h"

#include <bit>

namespace gpuprof {

size_t OpenEdges::Insert(const Node& node) {
  if (2 * (entries_.size() - free_entries_.size()) >= slots_.size()) MakeRoom();
  if (free_entries_.empty()) {
    free_entries_.push_back(entries_.size());
    entries_.emplace_back();
  }
  const size_t at = Find(node.key);
  slots_[at] = {node.key, free_entries_.back()};
  free_entries_.pop_back();
  Entry& entry = entries_[slots_[at].entry];
  entry.posts.Clear();
  entry.uses = 0;
  entry.is_lasting = node.uses == Edge::kLasting;
  return at;
}

// The keys that had to pass the slot move back, so that no search ends early.
void OpenEdges::Erase(size_t at) {
  free_entries_.push_back(slots_[at].entry);
  const size_t mask = slots_.size() - 1;
  for (size_t next = After(at); slots_[next].entry != kFree; next = After(next)) {
    if (((next - HomeOf(slots_[next].key)) & mask) < ((next - at) & mask)) continue;
    slots_[std::exchange(at, next)] = slots_[next];
  }
  slots_[at] = {};
}

// Some posts are never awaited, where a rank or an event is missing. So the oldest go.
[[gnu::noinline]] void OpenEdges::MakeRoom() {
  constexpr ptrdiff_t kMostKept = (1 << 16) - 1;
  std::vector<Slot> kept = std::move(slots_);
  std::erase_if(kept, [](const Slot& slot) { return slot.entry == kFree; });
  const auto passing = std::partition(kept.begin(), kept.end(),
                                      [&](Slot slot) { return entries_[slot.entry].is_lasting; });
  if (kept.end() - passing > kMostKept) {
    const auto oldest = passing + kMostKept;
    std::nth_element(passing, oldest, kept.end(), [&](Slot a, Slot b) {
      return entries_[a.entry].used_at > entries_[b.entry].used_at;
    });
    for (auto slot = oldest; slot != kept.end(); ++slot) free_entries_.push_back(slot->entry);
    kept.erase(oldest, kept.end());
  }
  slots_ = std::vector<Slot>(std::bit_ceil(3 * kept.size()));
  for (const Slot& slot : kept) slots_[Find(slot.key)] = slot;
}

}  // namespace gpuprof
