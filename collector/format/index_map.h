// A hash map from two integers to a non-zero index, which keeps its memory from frame to frame. The
// standard ones allocate for each entry.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace gpuprof::format {

class IndexMap {
 public:
  // The key's index, or a 0 for the caller to replace. Valid until the next call.
  [[gnu::always_inline]] uint32_t& At(uint64_t key, uint32_t scope = 0) {
    Slot& slot = SlotOf(key, scope);
    return slot.index != 0 ? slot.index : Insert(key, scope);
  }

  // The key's index, or 0.
  [[gnu::always_inline]] uint32_t Find(uint64_t key) { return SlotOf(key, 0).index; }

  void Clear() {
    for (uint32_t i : used_) slots_[i].index = 0;
    used_.clear();
  }

 private:
  struct Slot {
    uint64_t key;
    uint32_t scope;
    uint32_t index;
  };

  [[gnu::always_inline]] Slot& SlotOf(uint64_t key, uint32_t scope) {
    size_t i = ((key ^ (key >> 32) ^ (uint64_t{scope} << 24)) * 0x9E3779B97F4A7C15) >> shift_;
    for (;; i = (i + 1) & (slots_.size() - 1)) {
      Slot& slot = slots_[i];
      if ((slot.key == key && slot.scope == scope) || slot.index == 0) return slot;
    }
  }

  [[gnu::noinline]] uint32_t& Insert(uint64_t key, uint32_t scope) {
    if (2 * used_.size() >= slots_.size()) Grow();
    Slot& slot = SlotOf(key, scope);
    slot = {key, scope, 0};
    used_.push_back(&slot - slots_.data());
    return slot.index;
  }

  void Grow() {
    --shift_;
    const auto old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    used_.clear();
    for (const Slot& slot : old) {
      if (slot.index != 0) Insert(slot.key, slot.scope) = slot.index;
    }
  }

  static constexpr unsigned kFirstBits = 7;
  unsigned shift_ = 64 - kFirstBits;
  std::vector<Slot> slots_ = std::vector<Slot>(1 << kFirstBits);
  std::vector<uint32_t> used_;
};

}  // namespace gpuprof::format
