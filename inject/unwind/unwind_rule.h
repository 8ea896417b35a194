// How to get from a frame at one address to its caller. A rule is worked out from the unwind tables
// alone, so it can be cached, and applied to any stack with every read checked.
#pragma once

#include <cstdint>

#include "collector/arch/arch.h"
#include "inject/unwind/memory_probe.h"
#include "inject/unwind/modules.h"

namespace gpuprof {

// A base plus an offset; if `load`, the word at that address.
struct Formula {
  static constexpr uint8_t kAnchor = 0xFF;
  int32_t offset;
  uint8_t base;  // A DWARF register number, or kAnchor.
  bool load;
} __attribute__((packed));

struct UnwindRule {
  enum Kind : uint8_t { kNoTable, kOutermost, kCall, kSignal };
  Kind kind;
  bool needs_libunwind;  // The table says more than these formulas can.
  bool has_anchor;
  // A frame that realigns the stack keeps the old stack pointer in memory. This formula loads it,
  // and the others may then use it as their base.
  Formula anchor;
  Formula sp, fp, pc;

  bool KeepsFramePointer() const {
    return fp.base == arch::kFramePointer && !fp.load && fp.offset == 0;
  }
};

// Nearly every compiled function's rule fits in a word: all that it needs is at fixed distances
// from sp or fp.
struct alignas(8) PlainRule {
  int32_t frame_bytes : 31;  // From the base to the caller's sp.
  uint32_t uses_fp : 1;      // As its base.
  int16_t pc_at, fp_at;      // From the caller's sp. The second is 0 if fp stays as it is.

  static PlainRule Of(const UnwindRule& rule);  // Empty if it does not fit.
  bool IsEmpty() const { return pc_at == 0; }
};

// Async-signal-safe and lock-free. Takes microseconds.
UnwindRule DeriveUnwindRule(uint64_t address, const CodeModule& module, MemoryProbe& probe);

}  // namespace gpuprof
