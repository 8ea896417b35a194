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

  [[gnu::always_inline]] void Add(uint64_t value) {
    if (next_ >= last_start_) [[unlikely]] {
      Grow();
    }
    char* next = next_;
    for (; value >= 0x80; value >>= 7) *next++ = static_cast<char>(value | 0x80);
    *next = static_cast<char>(value);
    next_ = next + 1;
  }
  // Adds `value` minus `previous`, as sint64.
  [[gnu::always_inline]] void AddDelta(uint64_t value, uint64_t previous) {
    Add(protozero::encode_zigzag64(static_cast<int64_t>(value - previous)));
  }
  bool Empty() const { return next_ == bytes_.data(); }

  // Writes the field, if it has values, and starts afresh.
  template <typename Tag>
  void MoveTo(protozero::pbf_builder<Tag>& message, Tag tag) {
    if (!Empty()) message.add_bytes(tag, bytes_.data(), next_ - bytes_.data());
    next_ = bytes_.data();
  }

 private:
  [[gnu::noinline]] void Grow() {
    const size_t size = next_ - bytes_.data();
    bytes_.resize(2 * size + 256);
    next_ = bytes_.data() + size;
    last_start_ = bytes_.data() + bytes_.size() - protozero::max_varint_length;
  }

  std::vector<char> bytes_;
  char *next_ = nullptr, *last_start_ = nullptr;
};

}  // namespace gpuprof::format
