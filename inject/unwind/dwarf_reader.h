// Reads the fields of DWARF's unwind tables from memory that may be damaged or unmapped.
#pragma once

#include <cstdint>

#include "inject/unwind/memory_probe.h"

namespace gpuprof {

// How .eh_frame encodes a pointer. The low four bits give its format, and the next three its base.
enum PointerEncoding : uint8_t {
  DW_EH_PE_absptr = 0x00,
  DW_EH_PE_uleb128 = 0x01,
  DW_EH_PE_udata2 = 0x02,
  DW_EH_PE_udata4 = 0x03,
  DW_EH_PE_udata8 = 0x04,
  DW_EH_PE_sleb128 = 0x09,
  DW_EH_PE_sdata2 = 0x0A,
  DW_EH_PE_sdata4 = 0x0B,
  DW_EH_PE_sdata8 = 0x0C,
  DW_EH_PE_pcrel = 0x10,
  DW_EH_PE_datarel = 0x30,
};

// After a failure every field is 0, so callers may check once, at the end. Async-signal-safe.
class DwarfReader {
 public:
  DwarfReader(uint64_t start, uint64_t end, MemoryProbe& probe)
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

  uint64_t Uleb128() { return Leb128(false); }
  int64_t Sleb128() { return static_cast<int64_t>(Leb128(true)); }

  // `encoding` is a DW_EH_PE value. An indirect pointer is not followed.
  uint64_t EncodedPointer(uint8_t encoding) {
    constexpr uint8_t kBase = 0x70;
    const uint64_t base = (encoding & kBase) == DW_EH_PE_pcrel ? position_ : 0;
    if ((encoding & kBase) > DW_EH_PE_pcrel) Fail();
    return base + EncodedValue(encoding);
  }

  // As EncodedPointer, but uses only the encoding's format and adds no base.
  uint64_t EncodedValue(uint8_t encoding) {
    // clang-format off
    switch (encoding & 0x0F) {
      case DW_EH_PE_absptr: case DW_EH_PE_udata8: case DW_EH_PE_sdata8: return Fixed<uint64_t>();
      case DW_EH_PE_uleb128: return Uleb128();
      case DW_EH_PE_udata2: return Fixed<uint16_t>();
      case DW_EH_PE_udata4: return Fixed<uint32_t>();
      case DW_EH_PE_sleb128: return Sleb128();
      case DW_EH_PE_sdata2: return Fixed<int16_t>();
      case DW_EH_PE_sdata4: return Fixed<int32_t>();
      default: Fail(); return 0;
    }
    // clang-format on
  }

  // Steps over this many bytes, and returns a reader of them.
  DwarfReader Part(uint64_t bytes) {
    DwarfReader part = *this;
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

  uint64_t Leb128(bool is_signed) {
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
