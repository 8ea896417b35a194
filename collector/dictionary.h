// Interns one channel's labels and stacks. Used by that channel's producer alone.
//
// The storage has two halves. Entries go to one until it is full; then a new generation starts in
// the other, which the channel first makes sure no unread record refers to.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <cstring>
#include <span>
#include <string_view>

#include "collector/format/spool_layout.h"

namespace gpuprof {

class Dictionary {
 public:
  struct Slot {
    uint32_t hash;
    uint32_t reference;
  };

  // `index` is zeroed, and its size is a power of two.
  Dictionary(std::span<uint64_t> storage, std::span<Slot> index)
      : storage_(storage), index_(index), half_end_(storage.size() / 2) {}

  struct Demand {
    size_t entries, bytes;
  };

  bool HasRoom(Demand demand) const {
    return next_ + demand.bytes / 8 + 2 * demand.entries <= half_end_ &&
           2 * (entries_ + demand.entries) <= index_.size();
  }

  void StartGeneration() {
    next_ = half_end_ == storage_.size() ? 0 : half_end_;
    half_end_ = next_ + storage_.size() / 2;
    entries_ = 0;
    std::memset(index_.data(), 0, index_.size_bytes());
  }

  // The reference of the entry that consists of these parts. Needs HasRoom.
  uint32_t Intern(std::string_view name, std::string_view head, std::string_view tail) {
    const auto header = std::bit_cast<uint64_t>(
        format::EntryHeader{static_cast<uint32_t>(name.size() + head.size() + tail.size()),
                            static_cast<uint32_t>(name.size())});
    const uint32_t hash = Hash(name) + 3 * Hash(head) + 5 * Hash(tail);
    for (size_t i = hash;; ++i) {
      Slot& slot = index_[i & (index_.size() - 1)];
      if (slot.reference == 0) [[unlikely]] {
        slot = {hash, Append(header, {name, head, tail})};
        return slot.reference;
      }
      if (slot.hash != hash || storage_[slot.reference - 1] != header) continue;
      const auto* stored = reinterpret_cast<const char*>(&storage_[slot.reference]);
      if (Consume(stored, name) && Consume(stored, head) && Consume(stored, tail)) {
        return slot.reference;
      }
    }
  }

 private:
  static uint32_t Hash(std::string_view part) {
    return part.empty() ? 0 : XXH3_64bits(part.data(), part.size());
  }

  static bool Consume(const char*& stored, std::string_view part) {
    if (part.empty()) return true;
    stored += part.size();
    return std::memcmp(stored - part.size(), part.data(), part.size()) == 0;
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
  size_t half_end_;
  size_t next_ = 0;
  size_t entries_ = 0;
};

}  // namespace gpuprof
