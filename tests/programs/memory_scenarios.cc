// CUDA programs whose allocations are known, for the stand-ins. Tests find lines by their comments.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "tests/programs/scenario.h"

namespace {

constexpr size_t kKiB = 1024;

OWN_FRAME void* Buffer(size_t bytes) {
  void* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, bytes) == cudaSuccess);  // buffer
  return memory;
}

void PeakAndLeaks() {
  cudaFree(nullptr);
  void *weights, *lost, *refused = &weights;
  cudaMalloc(&weights, 100 * kKiB);  // weights
  REQUIRE(cudaMalloc(&refused, size_t{1} << 60) != cudaSuccess);
  REQUIRE(cudaFree(&weights) != cudaSuccess);
  for (const size_t size : {10, 30, 20}) {
    void* input = Buffer(size * kKiB);  // input
    void* output = Buffer(5 * kKiB);    // output
    cudaFree(input);
    cudaFree(output);
    cudaMalloc(&lost, kKiB);  // lost
  }
  cudaFree(weights);
}

// Frees everything if its argument is 1.
void EveryCall() {
  void *pitched, *managed, *async, *pooled, *host, *mapped, *driver_host;
  static char registered[700];
  size_t pitch;
  cudaPitchedPtr volume;
  cudaMemPool_t pool;
  CUdeviceptr driver, driver_async;
  CUmemGenericAllocationHandle handle;
  const CUmemAllocationProp on_first{.location = {CU_MEM_LOCATION_TYPE_DEVICE, {0}}};
  constexpr CUdeviceptr kReserved = 1 << 30;

  cudaSetDevice(1);
  cudaDeviceGetDefaultMemPool(&pool, 1);
  cudaMallocPitch(&pitched, &pitch, 100, 3);             // pitched
  cudaMalloc3D(&volume, {600, 2, 5});                    // volume
  cudaMallocManaged(&managed, 200);                      // managed
  cudaMallocAsync(&async, 300, nullptr);                 // async
  cudaMallocFromPoolAsync(&pooled, 400, pool, nullptr);  // pooled
  cudaMallocHost(&host, 500);                            // host
  cudaHostAlloc(&mapped, 600, cudaHostAllocMapped);      // mapped
  cudaHostRegister(registered, sizeof registered, 0);    // registered
  cuMemAlloc(&driver, 800);                              // driver
  cuMemAllocAsync(&driver_async, 900, nullptr);          // driver async
  cuMemAllocHost(&driver_host, 1000);                    // driver host
  cuMemCreate(&handle, 2048, &on_first, 0);              // physical
  cuMemMap(kReserved, 2048, 0, handle, 0);
  cuMemRelease(handle);
  printf("%zu %zu\n", pitch, volume.pitch);
  if (NumberArgument(0) == 0) return;

  for (void* memory : {pitched, volume.ptr, managed}) cudaFree(memory);
  for (void* memory : {async, pooled}) cudaFreeAsync(memory, nullptr);
  for (void* memory : {host, mapped}) cudaFreeHost(memory);
  cudaHostUnregister(registered);
  cuMemFree(driver);
  cuMemFreeAsync(driver_async, nullptr);
  cuMemFreeHost(driver_host);
  cuMemUnmap(kReserved, 2048);
}

void Reset() {
  void* memory;
  cudaMalloc(&memory, 1);  // on the other device
  cudaSetDevice(1);
  cudaMalloc(&memory, 20);                 // before the reset
  cudaMallocHost(&memory, 300);            // pinned before the reset
  cudaMallocAsync(&memory, 400, nullptr);  // from a pool

  // The runtime still holds the context, so this frees nothing.
  CUcontext context;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuDevicePrimaryCtxRelease(0);

  cudaDeviceReset();
  cudaMalloc(&memory, 5);  // after the reset
}

}  // namespace

int main(int argc, char** argv) {
  return RunScenario(
      argc, argv, {{"peak-and-leaks", PeakAndLeaks}, {"every-call", EveryCall}, {"reset", Reset}});
}
