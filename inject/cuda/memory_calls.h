// What a CUDA call did to memory, read from its parameters.
#pragma once

#include <cupti.h>

#include <optional>

#include "collector/format/schema.h"

namespace gpuprof::cuda {

// The parts of one of the CUDA_ events in trace.proto. An address or handle of 0 is absent.
struct MemoryEffect {
  format::Kind kind;
  uint64_t address = 0;
  uint64_t handle = 0;  // A handle of physical memory, from cuMemCreate.
  std::optional<uint64_t> bytes;
  format::Memory memory = format::Memory::kUnknown;
  // Set if the call names a device; otherwise the context's is meant.
  std::optional<uint32_t> device;
  bool outlives_context = false;
};

// Call this only at the exit of a call that succeeded, since it reads the call's results. Empty for
// calls that leave memory alone, among them cudaFree(0) and allocations of nothing.
std::optional<MemoryEffect> MemoryEffectOf(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                           const void* parameters);

}  // namespace gpuprof::cuda
