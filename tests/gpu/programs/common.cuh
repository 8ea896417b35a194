#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#define CHECK(call)                                                         \
  do {                                                                      \
    if (const cudaError_t error = (call)) {                                 \
      std::fprintf(stderr, "%s gave %s\n", #call, cudaGetErrorName(error)); \
      std::exit(1);                                                         \
    }                                                                       \
  } while (false)

inline __device__ uint64_t GpuTime() {
  uint64_t nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

inline __device__ void Spin(uint64_t milliseconds) {
  const uint64_t start = GpuTime();
  while (GpuTime() - start < milliseconds * 1'000'000) continue;
}

// A kernel's length is in its name, which is all that the stand-ins can see of it.
extern "C" __global__ void tick() {}
extern "C" __global__ void spin_20ms() { Spin(20); }
extern "C" __global__ void spin_500ms() { Spin(500); }
extern "C" __global__ void spin_30s() { Spin(30'000); }
