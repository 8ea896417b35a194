// What nvcc declares by itself. clang's own CUDA headers need more of a toolkit than we install.
#pragma once
#pragma clang system_header

#include <stdlib.h>

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))

#include <cuda_runtime.h>

extern __device__ const uint3 threadIdx, blockIdx, blockDim, gridDim;
__device__ long long clock64();
template <typename T>
__device__ T atomicAdd(T* address, T value);
extern "C" int cudaConfigureCall(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t stream = 0);
