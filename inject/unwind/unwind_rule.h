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
  // As nearly every compiled function's is: all that it needs is at fixed distances from sp or fp.
  bool IsPlain() const {
    return kind == kCall && !needs_libunwind && !has_anchor && !sp.load &&
           (sp.base == arch::kStackPointer || sp.base == arch::kFramePointer) && pc.load &&
           pc.base == sp.base && (KeepsFramePointer() || (fp.load && fp.base == sp.base));
  }
};

// Async-signal-safe and lock-free. Takes microseconds.
UnwindRule DeriveUnwindRule(uint64_t address, const CodeModule& module, MemoryProbe& probe);

}  // namespace gpuprof
