// A hash table from words to plain values, and the lock that guards such tables. Neither throws.
#pragma once

#include <atomic>
#include <cstdlib>
#include <span>
#include <utility>

#include "collector/base/system.h"

namespace gpuprof::mpi {

// A lock that yields while it waits. One that guards a table is held for a few instructions, and
// never across a call to MPI.
class SpinLock {
 public:
  void lock() {  // NOLINT(readability-identifier-naming): for std::lock_guard.
    while (held_.exchange(true, std::memory_order_acquire)) Syscall(SYS_sched_yield);
  }
  void unlock() {  // NOLINT(readability-identifier-naming)
    held_.store(false, std::memory_order_release);
  }

 private:
  std::atomic<bool> held_{false};
};

// Adding or removing moves the values. It has no destructor, since MPI may outlast ours.
template <typename Value>
class Table {
 public:
  size_t Size() const { return size_; }

  Value* Find(uint64_t key) {
    if (size_ == 0) return nullptr;
    Slot& slot = slots_[PlaceOf(key)];
    return slot.used ? &slot.value : nullptr;
  }

  // Adds a key that is not there, and returns its zeroed value. Null if memory is out.
  Value* Add(uint64_t key) {
    if (2 * (size_ + 1) > slots_.size() && !Grow()) return nullptr;
    ++size_;
    return &(slots_[PlaceOf(key)] = {key, {}, true}).value;
  }

  // The key must be there.
  void Remove(uint64_t key) {
    size_t hole = PlaceOf(key);
    for (size_t i = Wrap(hole + 1); slots_[i].used; i = Wrap(i + 1)) {
      if (Wrap(i - HomeOf(slots_[i].key)) >= Wrap(i - hole)) {
        slots_[std::exchange(hole, i)] = slots_[i];
      }
    }
    slots_[hole].used = false;
    --size_;
  }

  void Clear() {
    std::free(slots_.data());
    *this = {};
  }

 private:
  struct Slot {
    uint64_t key;
    Value value;
    bool used;
  };

  size_t Wrap(size_t index) const { return index & (slots_.size() - 1); }
  size_t HomeOf(uint64_t key) const { return Wrap((key ^ key >> 32) * 0x9E3779B97F4A7C15 >> 32); }
  size_t PlaceOf(uint64_t key) const {
    size_t i = HomeOf(key);
    while (slots_[i].used && slots_[i].key != key) i = Wrap(i + 1);
    return i;
  }

  bool Grow() {
    const size_t count = slots_.empty() ? 16 : 2 * slots_.size();
    auto* larger = static_cast<Slot*>(std::calloc(count, sizeof(Slot)));
    if (larger == nullptr) return false;
    const std::span<Slot> old = std::exchange(slots_, {larger, count});
    for (const Slot& slot : old) {
      if (slot.used) slots_[PlaceOf(slot.key)] = slot;
    }
    std::free(old.data());
    return true;
  }

  std::span<Slot> slots_;
  size_t size_ = 0;
};

}  // namespace gpuprof::mpi
