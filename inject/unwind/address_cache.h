// A fixed-size cache for facts about addresses, shared by all threads and their signal handlers.
// Nobody waits: a reader that meets a writer has a miss, and a second writer gives up.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

namespace gpuprof {

// Unloading a library can put other code at an address, so facts hold only within an epoch.
class CodeEpoch {
 public:
  // Returns 0 while a library is being unloaded: nothing is cached then.
  static uint32_t Current() {
    const uint64_t state = state_.load(std::memory_order_acquire);
    return static_cast<uint32_t>(state) != 0 ? 0 : state >> 32;
  }
  static void BeginUnload() { state_ += kNextEpoch + 1; }
  static void EndUnload() {
    if (static_cast<uint32_t>(state_) != 0) --state_;
  }
  static void ResetInChild() { state_ &= ~(kNextEpoch - 1); }

 private:
  static constexpr uint64_t kNextEpoch = uint64_t{1} << 32;
  // The epoch, above the number of unloads in progress.
  static inline constinit std::atomic<uint64_t> state_{kNextEpoch};
};

template <typename Value, unsigned kIndexBits>
class AddressCache {
 public:
  // `Part` is Value, or a type with the layout of its first words.
  template <typename Part>
  [[gnu::always_inline]] bool Find(uint64_t address, uint32_t epoch, Part& value) const {
    const size_t index = IndexOf(address);
    return epoch != 0 && (entries_[index].Read(address, epoch, value) ||
                          entries_[index ^ 1].Read(address, epoch, value));
  }

  void Insert(uint64_t address, uint32_t epoch, const Value& value) {
    if (epoch == 0) return;
    Entry& first = entries_[IndexOf(address)];
    Entry& second = entries_[IndexOf(address) ^ 1];
    // When both entries are current they take turns, so two addresses cannot keep evicting each
    // other.
    bool use_first =
        first.epoch != epoch || (second.epoch == epoch && first.version <= second.version);
    if (first.address == address || second.address == address) use_first = first.address == address;
    (use_first ? first : second).Write(address, epoch, value);
  }

 private:
  static constexpr size_t kWords = sizeof(Value) / 8;
  static_assert(sizeof(Value) % 8 == 0);

  struct alignas(64) Entry {
    template <typename Part>
    [[gnu::always_inline]] bool Read(uint64_t wanted, uint32_t wanted_epoch, Part& value) const {
      static_assert(sizeof(Part) % 8 == 0 && sizeof(Part) <= sizeof(Value));
      const uint32_t before = version.load(std::memory_order_acquire);
      if (address.load(std::memory_order_relaxed) != wanted ||
          epoch.load(std::memory_order_relaxed) != wanted_epoch || before % 2 != 0) {
        return false;
      }
      constexpr size_t kPartWords = sizeof(Part) / 8;
      uint64_t copy[kPartWords];
#pragma GCC unroll 8
      for (size_t i = 0; i < kPartWords; ++i) copy[i] = words[i].load(std::memory_order_relaxed);
      std::memcpy(static_cast<void*>(&value), copy, sizeof value);
      std::atomic_thread_fence(std::memory_order_acquire);
      return version.load(std::memory_order_relaxed) == before;
    }

    void Write(uint64_t new_address, uint32_t new_epoch, const Value& value) {
      uint32_t before = version.load();
      if (before % 2 != 0 || !version.compare_exchange_strong(before, before + 1)) return;
      uint64_t copy[kWords];
      std::memcpy(copy, &value, sizeof value);
      for (size_t i = 0; i < kWords; ++i) words[i].store(copy[i], std::memory_order_release);
      address.store(new_address, std::memory_order_release);
      epoch.store(new_epoch, std::memory_order_release);
      version.store(before + 2, std::memory_order_release);
    }

    std::atomic<uint32_t> version;  // Odd during a write.
    std::atomic<uint32_t> epoch;
    std::atomic<uint64_t> address;
    std::atomic<uint64_t> words[kWords];
  };

  static size_t IndexOf(uint64_t address) {
    return address * 0x9E3779B97F4A7C15 >> (64 - kIndexBits);
  }

  Entry entries_[size_t{1} << kIndexBits];
};

}  // namespace gpuprof
