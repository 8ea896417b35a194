// Interns one channel's labels and stacks. Used by that channel's producer alone.
//
// The storage has two halves. Entries go to one until it is full; then a new generation starts in
// the other, which the channel first makes sure no unread record refers to.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "collector/format/spool_layout.h"

namespace gpuprof {

class Dictionary {
 public:
  struct Slot {
    uint32_t hash;
    uint32_t reference;
  };

  // A second key for an entry that takes long to spell out, as a stack does.
  struct Alias {
    uint64_t key;
    uint32_t reference;
  };

  // `index` and `aliases` are zeroed, and their sizes are powers of two.
  Dictionary(std::span<uint64_t> storage, std::span<Slot> index, std::span<Alias> aliases)
      : storage_(storage), index_(index), aliases_(aliases), half_end_(storage.size() / 2) {}

  struct Demand {
    size_t entries, bytes;
  };

  [[gnu::always_inline]] bool HasRoom(Demand demand) const { return Fits(demand, ready_end_); }
  bool GenerationHasRoom(Demand demand) const { return Fits(demand, half_end_); }

  // The storage may be sparse. These say which half is in use and how many of its words a demand
  // brings into use, and are told how many may be stored to.
  size_t Half() const { return half_end_ == storage_.size() ? 1 : 0; }
  size_t WordsAfter(Demand demand) const { return EndAfter(demand) - HalfStart(); }
  void SetReady(size_t words) { ready_end_ = std::min(half_end_, HalfStart() + words); }

  void StartGeneration() {
    next_ = half_end_ == storage_.size() ? 0 : half_end_;
    half_end_ = next_ + storage_.size() / 2;
    ready_end_ = 0;
    entries_ = 0;
    std::memset(index_.data(), 0, index_.size_bytes());
    hints_ = {};
    lasting_ = {};
    ForgetAliases();
    ++generation_;
  }
  uint32_t Generation() const { return generation_; }

  // Returns 0 if this generation has no entry with that alias.
  uint32_t Find(uint64_t key) const { return AliasSlot(key).reference; }

  void AddAlias(uint64_t key, uint32_t reference) {
    if (2 * alias_count_ >= aliases_.size()) ForgetAliases();
    AliasSlot(key) = {key, reference};
    ++alias_count_;
  }

  // The reference of the entry that consists of these parts. The caller must have checked HasRoom.
  [[gnu::always_inline]] uint32_t Intern(std::string_view name, std::string_view head,
                                         std::string_view tail) {
    const auto header = std::bit_cast<uint64_t>(
        format::EntryHeader{static_cast<uint32_t>(name.size() + head.size() + tail.size()),
                            static_cast<uint32_t>(name.size())});
    // Text tends to come again at the same address, and then comparing it is enough.
    const uint64_t place = AddressOf(name) + 3 * AddressOf(head) + 5 * AddressOf(tail) + header;
    uint32_t& hint = hints_[place * 0x9E3779B97F4A7C15 >> (64 - kHintBits)];
    if (hint == 0 || !Holds(hint, header, name, head, tail))
      hint = Search(header, name, head, tail);
    return hint;
  }

  // As Intern, for texts that are never changed or freed. No others may have the name's address.
  uint32_t InternLasting(std::string_view name, std::string_view head) {
    Alias& known = lasting_[AddressOf(name) * 0x9E3779B97F4A7C15 >> (64 - kLastingBits)];
    if (known.key != AddressOf(name)) {
      // A handler that jumps out of this must not leave the key with another's reference.
      known.key = 0;
      std::atomic_signal_fence(std::memory_order_seq_cst);
      known.reference = Intern(name, head, {});
      std::atomic_signal_fence(std::memory_order_seq_cst);
      known.key = AddressOf(name);
    }
    return known.reference;
  }

 private:
  static constexpr unsigned kHintBits = 9, kLastingBits = 8;

  size_t HalfStart() const { return half_end_ - storage_.size() / 2; }
  size_t EndAfter(Demand demand) const { return next_ + demand.bytes / 8 + 2 * demand.entries; }
  [[gnu::always_inline]] bool Fits(Demand demand, size_t end) const {
    return EndAfter(demand) <= end && 2 * (entries_ + demand.entries) <= index_.size();
  }

  static uint64_t AddressOf(std::string_view part) {
    return reinterpret_cast<uint64_t>(part.data());
  }

  static uint32_t Hash(std::string_view part) {
    return part.empty() ? 0 : XXH3_64bits(part.data(), part.size());
  }

  template <typename Word>
  [[gnu::always_inline]] static bool EndsMatch(const char* stored, std::string_view part) {
    const size_t last = part.size() - sizeof(Word);
    return std::memcmp(stored, part.data(), sizeof(Word)) == 0 &&
           std::memcmp(stored + last, part.data() + last, sizeof(Word)) == 0;
  }

  // Most parts are so short that a call of memcmp would take longer than the comparison.
  [[gnu::always_inline]] static bool Matches(const char* stored, std::string_view part) {
    const size_t size = part.size();
    if (size < 4)
      return size == 0 || (size == 1 ? *stored == part[0] : EndsMatch<int16_t>(stored, part));
    if (size <= 16)
      return size < 8 ? EndsMatch<int32_t>(stored, part) : EndsMatch<int64_t>(stored, part);
    return std::memcmp(stored, part.data(), size) == 0;
  }

  [[gnu::always_inline]] bool Holds(uint32_t reference, uint64_t header, std::string_view name,
                                    std::string_view head, std::string_view tail) const {
    const auto* stored = reinterpret_cast<const char*>(&storage_[reference]);
    return storage_[reference - 1] == header && Matches(stored, name) &&
           Matches(stored + name.size(), head) && Matches(stored + name.size() + head.size(), tail);
  }

  [[gnu::noinline]] uint32_t Search(uint64_t header, std::string_view name, std::string_view head,
                                    std::string_view tail) {
    const uint32_t hash = Hash(name) + 3 * Hash(head) + 5 * Hash(tail);
    for (size_t i = hash;; ++i) {
      Slot& slot = index_[i & (index_.size() - 1)];
      if (slot.reference == 0) [[unlikely]] {
        slot = {hash, Append(header, {name, head, tail})};
        return slot.reference;
      }
      if (slot.hash == hash && Holds(slot.reference, header, name, head, tail)) {
        return slot.reference;
      }
    }
  }

  Alias& AliasSlot(uint64_t key) const {
    for (size_t i = key >> 32;; ++i) {
      Alias& alias = aliases_[i & (aliases_.size() - 1)];
      if (alias.key == key || alias.reference == 0) return alias;
    }
  }

  void ForgetAliases() {
    if (std::exchange(alias_count_, 0) != 0) std::memset(aliases_.data(), 0, aliases_.size_bytes());
  }

  uint32_t Append(uint64_t header, std::initializer_list<std::string_view> parts) {
    storage_[next_++] = header;
    const uint32_t reference = next_;
    size_t size = 0;
    for (std::string_view part : parts) {
      size += part.copy(reinterpret_cast<char*>(&storage_[reference]) + size, part.size());
    }
    next_ += (size + 7) / 8;
    ++entries_;
    return reference;
  }

  std::span<uint64_t> storage_;
  std::span<Slot> index_;
  std::span<Alias> aliases_;
  size_t half_end_;
  size_t next_ = 0, ready_end_ = 0;
  size_t entries_ = 0, alias_count_ = 0;
  uint32_t generation_ = 0;
  std::array<uint32_t, 1 << kHintBits> hints_{};
  std::array<Alias, 1 << kLastingBits> lasting_{};
};

}  // namespace gpuprof
