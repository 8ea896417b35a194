#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace gpuprof {

// Stores each record of a series as its difference from the one before, word by word. Sorted
// records differ little, and shrink to about a quarter, with no branch and no buffer for each
// series. One object either packs a series or unpacks it. Both may touch kMostBytes at the cursor.
// `tools/bench sorter` sets it beside zstd.
template <typename Record>
class RecordDeltas {
  static constexpr size_t kPairs = (sizeof(Record) + 15) / 16;

 public:
  // For each pair of words, a byte with their two sizes and then that many bytes of each.
  static constexpr size_t kMostBytes = 17 * kPairs;

  // Both return the cursor after the record.
  char* Pack(const Record& record, char* cursor) {
    Words words{};
    std::memcpy(words.data(), &record, sizeof record);
    for (size_t i = 0; i < words.size(); i += 2) {
      char* sizes = cursor++;
      const unsigned first = Put(words[i] - previous_[i], cursor);
      *sizes = static_cast<char>(first | Put(words[i + 1] - previous_[i + 1], cursor) << 4);
    }
    previous_ = words;
    return cursor;
  }

  const char* Unpack(const char* cursor, Record& record) {
    for (size_t i = 0; i < previous_.size(); i += 2) {
      const auto sizes = static_cast<uint8_t>(*cursor++);
      previous_[i] += Take(sizes & 15, cursor);
      previous_[i + 1] += Take(sizes >> 4, cursor);
    }
    std::memcpy(static_cast<void*>(&record), previous_.data(), sizeof record);
    return cursor;
  }

 private:
  using Words = std::array<uint64_t, 2 * kPairs>;
  static_assert(std::endian::native == std::endian::little);

  // The sign goes to the lowest bit, so that small differences of either sign are short.
  static unsigned Put(uint64_t difference, char*& cursor) {
    const uint64_t folded = difference << 1 ^ (0 - (difference >> 63));
    const unsigned size = (std::bit_width(folded) + 7) / 8;
    std::memcpy(cursor, &folded, sizeof folded);
    cursor += size;
    return size;
  }

  static uint64_t Take(unsigned size, const char*& cursor) {
    uint64_t folded;
    std::memcpy(&folded, cursor, sizeof folded);
    folded &= ~(~uint64_t{0} << 4 * size << 4 * size);  // One shift by 64 would be undefined.
    cursor += size;
    return folded >> 1 ^ (0 - (folded & 1));
  }

  Words previous_{};
};

}  // namespace gpuprof
