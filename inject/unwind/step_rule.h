// How to get from a frame at one address to its caller, as worked out by libunwind.
//
// libunwind never sees the real stack. It steps once through an imaginary frame whose registers and
// memory hold symbols, and the results show which it used, at which offsets. The rule can then be
// cached, and applied with every read checked, which libunwind's own fast path does not do.
#pragma once

#include <cstdint>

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

struct StepRule {
  enum Kind : uint8_t { kUnknown, kOutermost, kCall, kSignal };
  Kind kind;
  bool has_anchor;
  // Frames that realign the stack keep the old stack pointer in memory; the rest is relative to it.
  Formula anchor;
  Formula sp, fp, pc;
};

// Call once before DeriveStepRule.
void StartStepRules();

// Async-signal-safe and lock-free. Takes microseconds, and about 8 KiB of stack.
StepRule DeriveStepRule(uint64_t address, const Module& module, MemoryProbe& probe);

}  // namespace gpuprof
