// The bytes of a packed repeated field, built one value at a time.
#pragma once

#include <cstdint>
#include <protozero/pbf_builder.hpp>
#include <protozero/varint.hpp>
#include <vector>

namespace gpuprof::format {

class PackedColumn {
 public:
  void Add(uint64_t value) {
    if (bytes_.size() - size_ < protozero::max_varint_length) bytes_.resize(2 * size_ + 256);
    size_ += protozero::add_varint_to_buffer(bytes_.data() + size_, value);
  }
  // Adds `value` minus `previous`, as sint64.
  void AddDelta(uint64_t value, uint64_t previous) {
    Add(protozero::encode_zigzag64(static_cast<int64_t>(value - previous)));
  }
  bool Empty() const { return size_ == 0; }

  // Writes the field, if it has values, and starts afresh.
  template <typename Tag>
  void MoveTo(protozero::pbf_builder<Tag>& message, Tag tag) {
    if (size_ > 0) message.add_bytes(tag, bytes_.data(), size_);
    size_ = 0;
  }

 private:
  std::vector<char> bytes_;
  size_t size_ = 0;
};

}  // namespace gpuprof::format
