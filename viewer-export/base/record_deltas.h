#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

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
  // Each word is copied by itself: one that is read as part of a wider one just after it was
  // written stalls the processor.
  [[gnu::always_inline]] char* Pack(const Record& record, char* cursor) {
#pragma GCC unroll 16
    for (size_t i = 0; i < 2 * kPairs; i += 2) {
      char* sizes = cursor++;
      const unsigned first = Put(record, i, cursor);
      *sizes = static_cast<char>(first | Put(record, i + 1, cursor) << 4);
    }
    return cursor;
  }

  [[gnu::always_inline]] const char* Unpack(const char* cursor, Record& record) {
#pragma GCC unroll 16
    for (size_t i = 0; i < 2 * kPairs; i += 2) {
      const auto sizes = static_cast<uint8_t>(*cursor++);
      Take(sizes & 15, cursor, record, i);
      Take(sizes >> 4, cursor, record, i + 1);
    }
    return cursor;
  }

 private:
  static_assert(std::endian::native == std::endian::little);

  static constexpr size_t BytesOfWord(size_t i) {
    return std::min<size_t>(sizeof(Record) - std::min(8 * i, sizeof(Record)), 8);
  }

  // Padding holds anything, which would not shrink.
  static inline const std::array<uint64_t, 2 * kPairs> kUsedBits = [] {
    alignas(Record) std::array<unsigned char, 16 * kPairs> bytes;
    bytes.fill(0xff);
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(reinterpret_cast<Record*>(bytes.data()));
#endif
    return std::bit_cast<std::array<uint64_t, 2 * kPairs>>(bytes);
  }();

  // The sign goes to the lowest bit, so that small differences of either sign are short.
  [[gnu::always_inline]] unsigned Put(const Record& record, size_t i, char*& cursor) {
    if (BytesOfWord(i) == 0) return 0;
    uint64_t word = 0;
    std::memcpy(&word, reinterpret_cast<const char*>(&record) + 8 * i, BytesOfWord(i));
    word &= kUsedBits[i];
    const uint64_t difference = word - std::exchange(previous_[i], word);
    const uint64_t folded = difference << 1 ^ (0 - (difference >> 63));
    const unsigned size = (std::bit_width(folded | 1) + 7) / 8 - static_cast<unsigned>(folded == 0);
    std::memcpy(cursor, &folded, sizeof folded);
    cursor += size;
    return size;
  }

  [[gnu::always_inline]] void Take(unsigned size, const char*& cursor, Record& record, size_t i) {
    static constexpr uint64_t kMasks[] = {
        0,           0xff,           0xffff,           0xff'ffff,
        0xffff'ffff, 0xff'ffff'ffff, 0xffff'ffff'ffff, 0xff'ffff'ffff'ffff,
        UINT64_MAX};
    if (BytesOfWord(i) == 0) return;
    uint64_t folded;
    std::memcpy(&folded, cursor, sizeof folded);
    folded &= kMasks[size];
    cursor += size;
    const uint64_t word = previous_[i] += folded >> 1 ^ (0 - (folded & 1));
    std::memcpy(reinterpret_cast<char*>(&record) + 8 * i, &word, BytesOfWord(i));
  }

  std::array<uint64_t, 2 * kPairs> previous_{};
};

}  // namespace gpuprof
