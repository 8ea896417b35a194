// A rule for code that has no unwind tables, such as the kernels of BLAS libraries and JIT
// compilers, from the code itself.
//
// Whatever a function has done to the stack, it must undo before it returns, and every way out of
// it must come to the same result. So we look for one path from the address to a return, and follow
// its instructions with registers that are only names. At its end they say where the return address
// and the caller's registers are. A scan of the stack could not tell that address from the stale
// ones in a kernel's buffers.
#pragma once

#include "inject/unwind/unwind_rule.h"

namespace gpuprof {

struct InferredRule {
  static constexpr uint8_t kLost = 0xFE;  // As a formula's base: the value cannot be found.

  UnwindRule rule;  // Its kind is kNoTable if no path was found.
  Formula callee_saved[arch::kCalleeSaved.size()];
};

struct CodePlace {
  uint64_t pc, sp;
  bool follows_call;  // `pc` is a return address.
};

// Takes the instructions that it follows off `budget`, and gives up when that is 0.
// Async-signal-safe and lock-free. Takes microseconds.
InferredRule InferRule(CodePlace place, MemoryProbe& probe, size_t& budget);

// The rule for `pc` also holds for the instructions after it, until one touches a register that it
// uses. Returns the address just past those, which is at most `limit`.
uint64_t ReachOfRule(const InferredRule& rule, uint64_t pc, uint64_t limit, MemoryProbe& probe);

}  // namespace gpuprof
