// Looks an address up in its module's .eh_frame, as DWARF 5 (section 6.4) and the LSB describe it.
#pragma once

#include <optional>

#include "inject/unwind/memory_probe.h"
#include "inject/unwind/modules.h"

namespace gpuprof {

// Where a register of the caller is. The CFA is the frame's own base, its canonical frame address.
struct RegisterRule {
  enum Kind : uint8_t {
    kUnchanged,
    kUndefined,
    kAtOffset,      // Saved at the CFA plus `operand`.
    kIsOffset,      // The CFA plus `operand`.
    kInRegister,    // In the register numbered `operand`.
    kAtExpression,  // `operand` is the address of an expression, which starts with its size.
    kIsExpression,
  };
  Kind kind;
  int64_t operand;
};

// Only the registers that a walk follows.
struct UnwindRow {
  uint64_t cfa_register;
  int64_t cfa_offset;
  uint64_t cfa_expression;  // Unless 0, it replaces the two above.
  RegisterRule sp, fp, return_address;
  uint64_t return_register;
  bool is_signal_frame;
};

// Null if no table covers `address`, or it cannot be read. Async-signal-safe and lock-free.
std::optional<UnwindRow> FindUnwindRow(uint64_t address, const Module& module, MemoryProbe& probe);

}  // namespace gpuprof
