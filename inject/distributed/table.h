#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "collector/base/mix.h"

namespace gpuprof::distributed {

inline uint64_t KeyOf(const void* object) { return reinterpret_cast<uint64_t>(object); }

// A lock-free map of a fixed size. No key is 0. A value is guarded by whatever guards the object
// that its key stands for.
template <typename Value, size_t kSize>
class Table {
 public:
  Value* Find(uint64_t key) {
    for (size_t way = 0, first = FirstSlot(key); way < kWays; ++way) {
      if (keys_[first + way].load(std::memory_order_acquire) == key) return &values_[first + way];
    }
    return nullptr;
  }

  // A new entry has the value of its slot's previous one. Returns null if there is no room.
  Value* FindOrAdd(uint64_t key) {
    if (Value* found = Find(key)) return found;
    for (size_t way = 0, first = FirstSlot(key); way < kWays; ++way) {
      uint64_t present = 0;
      if (keys_[first + way].compare_exchange_strong(present, key) || present == key) {
        return &values_[first + way];
      }
    }
    return nullptr;
  }

  // Returns false if the key was not there.
  bool Remove(uint64_t key) {
    const Value* found = Find(key);
    return found != nullptr && keys_[IndexOf(found)].compare_exchange_strong(key, 0);
  }

  size_t IndexOf(const Value* value) const { return value - values_; }

 private:
  static constexpr size_t kWays = 32;

  static size_t FirstSlot(uint64_t key) { return MixWords(0, key, 0) % (kSize - kWays); }

  std::atomic<uint64_t> keys_[kSize]{};
  Value values_[kSize]{};
};

}  // namespace gpuprof::distributed
