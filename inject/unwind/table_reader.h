// Reads the fields of DWARF's unwind tables from memory that may be damaged or unmapped.
#pragma once

#include <cstdint>

#include "inject/unwind/memory_probe.h"

namespace gpuprof {

// After a failure every field is 0, so callers may check once, at the end. Async-signal-safe.
class TableReader {
 public:
  TableReader(uint64_t start, uint64_t end, MemoryProbe& probe)
      : position_(start), end_(end), probe_(&probe) {}

  uint64_t Position() const { return position_; }
  bool HasMore() const { return !failed_ && position_ < end_; }
  bool Failed() const { return failed_; }
  void Fail() { failed_ = true; }

  template <typename T>
  T Fixed() {
    T value{};
    const uint64_t place = position_;
    if (Skip(sizeof value) && !probe_->Read(place, value)) Fail();
    return value;
  }

  uint64_t Unsigned() { return Variable(false); }
  int64_t Signed() { return static_cast<int64_t>(Variable(true)); }

  // `encoding` is a DW_EH_PE value. An indirect pointer is not followed.
  uint64_t Pointer(uint8_t encoding) {
    constexpr uint8_t kBase = 0x70, kRelativeToItself = 0x10;
    const uint64_t base = (encoding & kBase) == kRelativeToItself ? position_ : 0;
    if ((encoding & kBase) > kRelativeToItself) Fail();
    return base + Number(encoding);
  }

  // Only the encoding's width and sign count.
  uint64_t Number(uint8_t encoding) {
    // clang-format off
    switch (encoding & 0x0F) {
      case 0x00: case 0x04: case 0x0C: return Fixed<uint64_t>();
      case 0x01: return Unsigned();
      case 0x02: return Fixed<uint16_t>();
      case 0x03: return Fixed<uint32_t>();
      case 0x09: return Signed();
      case 0x0A: return Fixed<int16_t>();
      case 0x0B: return Fixed<int32_t>();
      default: Fail(); return 0;
    }
    // clang-format on
  }

  // Steps over this many bytes, and returns a reader of them.
  TableReader Part(uint64_t bytes) {
    TableReader part = *this;
    part.failed_ = !Skip(bytes);
    part.end_ = position_;
    return part;
  }

 private:
  bool Skip(uint64_t bytes) {
    if (bytes > end_ - position_) Fail();
    if (!failed_) position_ += bytes;
    return !failed_;
  }

  uint64_t Variable(bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = Fixed<uint8_t>();
      value |= uint64_t{byte & 0x7FU} << shift;
      if ((byte & 0x80) != 0) continue;
      const bool is_negative = is_signed && (byte & 0x40) != 0 && shift + 7 < 64;
      return is_negative ? value | ~uint64_t{0} << (shift + 7) : value;
    }
    Fail();
    return 0;
  }

  uint64_t position_, end_;
  MemoryProbe* probe_;
  bool failed_ = false;
};

}  // namespace gpuprof
