// Reads untrusted protobuf in place. Generated classes would let 4 MB of empty labels take
// hundreds of megabytes, and would copy every column.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>

#include "collector/format/framing.h"

namespace gpuprof {

// Thrown for a message that does not follow the schema. protozero throws its other kinds.
using MalformedMessage = protozero::exception;

// One field of a message. The member that does not suit its wire type is zero or empty.
struct WireField {
  uint64_t number = 0;
  std::string_view bytes;

  int64_t Signed() const { return protozero::decode_zigzag64(number); }
  std::string_view Text() const { return bytes.substr(0, format::kMaxNameBytes); }
};

// Calls `visit(Tag, const WireField&)` for each field.
template <typename Tag, typename Visit>
void ForEachField(std::string_view message, Visit visit) {
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.next()) {
    const auto tag = static_cast<Tag>(reader.tag());
    WireField field;
    switch (reader.wire_type()) {
      case protozero::pbf_wire_type::varint:
        field.number = reader.get_uint64();
        break;
      case protozero::pbf_wire_type::fixed32:
        field.number = reader.get_fixed32();
        break;
      case protozero::pbf_wire_type::fixed64:
        field.number = reader.get_fixed64();
        break;
      default:
        const protozero::data_view view = reader.get_view();
        field.bytes = {view.data(), view.size()};
    }
    visit(tag, field);
  }
}

// A packed repeated field. Reading past its end throws.
class Varints {
 public:
  Varints() = default;
  explicit Varints(std::string_view bytes) : next_(bytes.data()), end_(next_ + bytes.size()) {}

  bool Empty() const { return next_ == end_; }
  uint64_t Next() { return protozero::decode_varint(&next_, end_); }
  uint64_t NextDelta() { return protozero::decode_zigzag64(Next()); }

 private:
  const char* next_ = nullptr;
  const char* end_ = nullptr;
};

// The entry that an index in a message refers to.
template <typename Table>
const auto& Indexed(const Table& table, uint64_t index) {
  if (index >= table.size()) throw MalformedMessage();
  return table[index];
}

}  // namespace gpuprof
