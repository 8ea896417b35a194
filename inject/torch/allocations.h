// Records the memory that PyTorch allocates and frees for tensors.
#pragma once

namespace gpuprof::torch {

// `library` is a handle of libtorch_cpu.so. Returns false if some allocations will be missed.
bool WatchAllocations(void* library);

}  // namespace gpuprof::torch
