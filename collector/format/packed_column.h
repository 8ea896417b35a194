// The bytes of a packed repeated field, built one value at a time.
#pragma once

#include <cstdint>
#include <protozero/pbf_builder.hpp>
#include <protozero/varint.hpp>
#include <vector>

namespace gpuprof::format {

class PackedColumn {
 public:
  PackedColumn() = default;
  PackedColumn(const PackedColumn&) = delete;

  // Where the next value goes. It checks nothing, and a loop can keep it in a register.
  struct End {
    char* next = nullptr;

    [[gnu::always_inline]] void Add(uint64_t value) {
      char* place = next;
      for (; value >= 0x80; value >>= 7) *place++ = static_cast<char>(value | 0x80);
      *place = static_cast<char>(value);
      next = place + 1;
    }
    // Adds `value` minus `previous`, as sint64.
    [[gnu::always_inline]] void AddDelta(uint64_t value, uint64_t previous) {
      Add(protozero::encode_zigzag64(static_cast<int64_t>(value - previous)));
    }
    // The same for values that take one byte or two at random, as the times between events do. A
    // branch would often be mispredicted.
    [[gnu::always_inline]] void AddUnevenDelta(uint64_t value, uint64_t previous) {
      const uint64_t delta = value - previous;
      if (delta >= 1 << 13) return AddDelta(value, previous);
      const uint64_t is_long = delta >= 1 << 6 ? 1 : 0;
      next[0] = static_cast<char>(delta << 1 | is_long << 7);
      next[1] = static_cast<char>(delta >> 6);
      next += 1 + is_long;
    }
  };

  // Makes room for this many values at the End.
  [[gnu::always_inline]] End& Reserve(size_t values) {
    const size_t bytes = values * protozero::max_varint_length;
    if (static_cast<size_t>(limit_ - end_.next) < bytes) [[unlikely]] {
      Grow(bytes);
    }
    return end_;
  }
  End& Reserved() { return end_; }

  [[gnu::always_inline]] void Add(uint64_t value) { Reserve(1).Add(value); }
  [[gnu::always_inline]] void AddDelta(uint64_t value, uint64_t previous) {
    Reserve(1).AddDelta(value, previous);
  }
  bool Empty() const { return end_.next == bytes_.data(); }

  // Writes the field, if it has values, and starts afresh.
  template <typename Tag>
  void MoveTo(protozero::pbf_builder<Tag>& message, Tag tag) {
    if (!Empty()) message.add_bytes(tag, bytes_.data(), end_.next - bytes_.data());
    end_.next = bytes_.data();
  }

 private:
  [[gnu::noinline]] void Grow(size_t room) {
    const size_t size = end_.next - bytes_.data();
    bytes_.resize(2 * size + room + 256);
    end_.next = bytes_.data() + size;
    limit_ = bytes_.data() + bytes_.size();
  }

  std::vector<char> bytes_;
  End end_;
  char* limit_ = nullptr;
};

}  // namespace gpuprof::format
