// Reads the call frame information (CFI) in a module's .eh_frame, as DWARF 5 (section 6.4) and the
// LSB describe it.
//
// The sorted table in .eh_frame_hdr leads to the frame description entry (FDE) of the function that
// holds an address. The FDE points to a common information entry (CIE), which many functions share.
// Running the CIE's initial instructions, and then the FDE's up to the address, gives one row of
// DWARF's table: how to find the canonical frame address (CFA) and the caller's registers.
#pragma once

#include <optional>

#include "inject/unwind/memory_probe.h"
#include "inject/unwind/modules.h"

namespace gpuprof {

// Where a register of the caller is, with DWARF's names for the rules.
struct RegisterRule {
  enum Kind : uint8_t {
    kSameValue,
    kUndefined,
    kOffset,      // Saved at the CFA plus `operand`.
    kValOffset,   // The CFA plus `operand`.
    kRegister,    // In the register numbered `operand`.
    kExpression,  // `operand` is the address of an expression, which starts with its size.
    kValExpression,
  };
  Kind kind;
  int64_t operand;
};

// A row of the table, with only the registers that a walk follows.
struct UnwindRow {
  uint64_t cfa_register;
  int64_t cfa_offset;
  uint64_t cfa_expression;  // Unless 0, it replaces the two above.
  RegisterRule sp, fp, return_address;
  uint64_t return_address_register;
  bool is_signal_frame;
};

// .eh_frame_hdr's pairs of a function's start and its FDE, both relative to the header.
struct SearchTable {
  struct Entry {
    int32_t initial_location, fde;
  };
  uint64_t start, count;
};

// Has no entries if the module lacks one. Async-signal-safe.
SearchTable SearchTableOf(const CodeModule& module, MemoryProbe& probe);

// Empty if no FDE covers `address`. If its instructions cannot be followed, the row has no valid
// register for the CFA. Async-signal-safe and lock-free.
std::optional<UnwindRow> FindUnwindRow(uint64_t address, const CodeModule& module,
                                       MemoryProbe& probe);

}  // namespace gpuprof
