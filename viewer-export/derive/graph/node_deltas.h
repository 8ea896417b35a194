// Packs nodes for a Tape, to about five bytes each. They are most of a large job's scratch space.
//
// A node's *shape* is all but its time, its cost and the last byte of its key. A loop has few
// shapes, so both sides keep the latest ones, and a node names its own by number:
//
//   shape's number and size of the time   [a new shape]   time since the last   key's byte   cost
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

#include "viewer-export/base/record_deltas.h"
#include "viewer-export/derive/graph/node.h"

namespace gpuprof {

class NodeDeltas {
 public:
  static constexpr size_t kMostBytes = 1 + RecordDeltas<Node>::kMostBytes + 8 + 5 + 1;

  [[gnu::always_inline]] char* Pack(const Node& node, char* cursor) {
    const uint64_t passed = Raw(node.time) - std::exchange(time_, Raw(node.time));
    const unsigned size = std::min<unsigned>((std::bit_width(passed) + 7) / 8, kWholeWord);
    char* head = cursor++;
    *head = static_cast<char>(size | NumberOf(node, cursor) << kSizeBits);
    std::memcpy(cursor, &passed, sizeof passed);
    cursor += size == kWholeWord ? sizeof passed : size;
    *cursor++ = static_cast<char>(Raw(node.key));
    uint32_t cost = node.cost + 1;  // Stretch::kSame becomes 0.
    for (; cost >= 0x80; cost >>= 7) *cursor++ = static_cast<char>(cost | 0x80);
    *cursor++ = static_cast<char>(cost);
    return cursor;
  }

  [[gnu::always_inline]] const char* Unpack(const char* cursor, Node& node) {
    const auto head = static_cast<uint8_t>(*cursor++);
    unsigned number = head >> kSizeBits;
    if (number == kNewShape) [[unlikely]] {
      number = NextNumber();
      cursor = new_shapes_.Unpack(cursor, shapes_[number]);
    }
    const Node& shape = shapes_[number];
    const unsigned size = head & kWholeWord;
    uint64_t passed;
    std::memcpy(&passed, cursor, sizeof passed);
    cursor += size;
    if (size == kWholeWord) [[unlikely]] {
      ++cursor;
    } else {
      passed &= (uint64_t{1} << 8 * size) - 1;
    }
    const auto in_key = static_cast<uint8_t>(*cursor++);
    uint32_t cost = *cursor & 0x7f;
    for (int shift = 7; (*cursor++ & 0x80) != 0; shift += 7) cost |= (*cursor & 0x7fU) << shift;
    const MeetingKey key{Raw(shape.key) | in_key};
    node = shape;
    node.time = static_cast<CommonTime>(time_ += passed);
    node.cost = cost - 1;
    node.key = key;
    return cursor;
  }

 private:
  static constexpr unsigned kSizeBits = 3, kWholeWord = 7, kNewShape = 31;

  // A new shape takes the place of the oldest.
  unsigned NextNumber() { return std::exchange(oldest_, (oldest_ + 1) % kNewShape); }

  static bool HasShape(const Node& node, const Node& shape) {
    return (Raw(node.key) & ~kNumberInKey) == Raw(shape.key) && node.lane == shape.lane &&
           std::memcmp(&node.uses, &shape.uses, sizeof(Node) - offsetof(Node, uses)) == 0;
  }

  [[gnu::always_inline]] unsigned NumberOf(const Node& node, char*& cursor) {
    const uint64_t mixed = (Raw(node.key) >> 8) + 37 * node.lane + 8 * Raw(node.op) +
                           2 * node.phase + static_cast<int>(node.waits);
    uint8_t& hint = hints_[mixed % hints_.size()];
    if (HasShape(node, shapes_[hint])) return hint;
    const auto is_its = [&](const Node& shape) { return HasShape(node, shape); };
    hint = std::ranges::find_if(shapes_, is_its) - shapes_.begin();
    if (hint != kNewShape) return hint;
    hint = NextNumber();
    Node& shape = shapes_[hint] = node;
    shape.time = {};
    shape.cost = 0;
    shape.key = MeetingKey{Raw(node.key) & ~kNumberInKey};
    cursor = new_shapes_.Pack(shape, cursor);
    return kNewShape;
  }

  uint64_t time_ = 0;
  std::array<Node, kNewShape> shapes_{};
  unsigned oldest_ = 0;
  RecordDeltas<Node> new_shapes_;
  std::array<uint8_t, 256> hints_{};  // For Pack: where a shape with this hash was last found.
};

}  // namespace gpuprof
