// The second stage of a walk: libunwind, which follows all registers and every DWARF expression.
//
// Only its remote interface is linked, with no cache. It reads nothing but through our accessors,
// and its few allocations come from the caller's stack. So a step takes no lock and keeps no state:
// it is async-signal-safe and reentrant, and a fork or a jump out of it leaves nothing behind.
#pragma once

#include "inject/unwind/modules.h"
#include "inject/unwind/stack_reader.h"

namespace gpuprof {

// Call once, before any step. Not async-signal-safe.
void StartLibunwind();

// Turns a frame's registers into its caller's, by the row of the module's tables for `address`.
// Then pc and sp are values, and pc is 0 beyond the outermost frame. Takes microseconds.
bool StepWithLibunwind(uint64_t address, const CodeModule& module, RegisterPlaces& registers,
                       StackReader& stack);

}  // namespace gpuprof
