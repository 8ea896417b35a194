// Tells whether a signal found its thread in the kernel, from the registers that it returns to.
#pragma once

#include "inject/unwind/memory_probe.h"

namespace gpuprof {

// `if_in_doubt` is the answer where the registers cannot tell a page fault from an interrupt.
// Async-signal-safe.
inline bool WasInKernel(const ucontext_t& context, bool if_in_doubt) {
  const auto read = [](uint64_t address, auto& code) { return MemoryProbe().Read(address, code); };
  return arch::ReturnsFromKernel(context, read).value_or(if_in_doubt);
}

}  // namespace gpuprof
