#pragma once

#include <optional>
#include <unordered_map>

#include "viewer-export/base/sorter.h"

namespace gpuprof {

// Adds up values by key, in bounded memory. A Key is ordered and has a Hash, and a Value has an
// Add. Add them all, call Sort, and then read them.
template <typename Key, typename Value>
class Sums {
 public:
  void Add(const Key& key, const Value& value) {
    if (recent_.size() == kMostInMemory) Spill();
    recent_[key].Add(value);
  }

  void Sort() {
    Spill();
    partial_sums_.Sort();
  }

  // Calls `visit(key, sum)` in the order of the keys.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (auto reader = partial_sums_.Read(); reader.Front() != nullptr;) {
      Entry sum = *reader.Front();
      for (reader.Pop(); reader.Front() != nullptr && reader.Front()->key == sum.key;
           reader.Pop()) {
        sum.value.Add(reader.Front()->value);
      }
      visit(sum.key, sum.value);
    }
  }

 private:
  static constexpr size_t kMostInMemory = 1 << 16;

  struct Entry {
    Key key;
    Value value;

    bool operator<(const Entry& other) const { return key < other.key; }
  };

  void Spill() {
    for (const auto& [key, value] : std::exchange(recent_, {})) partial_sums_.Add({key, value});
  }

  std::unordered_map<Key, Value, typename Key::Hash> recent_;
  Sorter<Entry> partial_sums_;
};

}  // namespace gpuprof
