#include "inject/python/line_table.h"

#include <cstddef>

namespace gpuprof::python {
namespace {

using Table = std::span<const uint8_t>;

// 3.9: pairs of how far to the next line's start, and how many lines on that is.
int64_t FromStarts(Table table, int64_t line, int64_t offset) {
  for (size_t i = 0; i + 1 < table.size(); i += 2) {
    offset -= table[i];
    if (offset < 0) break;
    line += static_cast<int8_t>(table[i + 1]);
  }
  return line;
}

// 3.10: pairs of a stretch's length and its change of line.
int64_t FromStretches(Table table, int64_t line, int64_t offset) {
  constexpr int kNoLine = -128;
  for (size_t i = 0; i + 1 < table.size() && offset >= 0; i += 2) {
    if (static_cast<int8_t>(table[i + 1]) != kNoLine) line += static_cast<int8_t>(table[i + 1]);
    offset -= table[i];
  }
  return line;
}

// Six bits to a byte, lowest first, with the sign in the lowest of all.
int64_t SignedNumber(Table bytes) {
  int64_t value = 0;
  for (size_t i = 0; i < bytes.size() && i < 6; ++i) {
    value |= int64_t{bytes[i] & 63} << 6 * i;
    if ((bytes[i] & 64) == 0) break;
  }
  return (value & 1) != 0 ? -(value >> 1) : value >> 1;
}

// From 3.11: entries that start with a byte whose top bit is set, and which holds their form and
// how many two-byte instructions they cover.
int64_t FromLocations(Table table, int64_t line, int64_t offset) {
  constexpr int kSameLine = 10, kTwoLinesOn = 12, kNoLocation = 15;
  for (size_t i = 0; i < table.size() && offset >= 0; ++i) {
    if ((table[i] & 0x80) == 0) continue;
    const int form = table[i] >> 3 & 15;
    if (form > kSameLine && form != kNoLocation) {
      line += form <= kTwoLinesOn ? form - kSameLine : SignedNumber(table.subspan(i + 1));
    }
    offset -= 2 * ((table[i] & 7) + 1);
  }
  return line;
}

}  // namespace

int64_t LineAt(int minor_version, Table table, int64_t first_line, int64_t offset) {
  if (minor_version >= 11) return FromLocations(table, first_line, offset);
  return (minor_version == 10 ? FromStretches : FromStarts)(table, first_line, offset);
}

}  // namespace gpuprof::python
