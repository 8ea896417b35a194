// The calls that the stand-ins do not have. tests/e2e/test_memory.py covers the others.
#include "inject/cuda/memory_calls.h"

#include <gtest/gtest.h>

namespace gpuprof::cuda {
namespace {

constexpr cudaChannelFormatDesc kTwoFloats{32, 32, 0, 0, cudaChannelFormatKindFloat};

MemoryEffect OfRuntime(CUpti_CallbackId id, const auto& parameters) {
  return MemoryEffectOf(CUPTI_CB_DOMAIN_RUNTIME_API, id, &parameters).value_or(MemoryEffect{});
}

MemoryEffect OfDriver(CUpti_CallbackId id, const auto& parameters) {
  return MemoryEffectOf(CUPTI_CB_DOMAIN_DRIVER_API, id, &parameters).value_or(MemoryEffect{});
}

std::optional<uint64_t> MipmappedBytes(cudaChannelFormatDesc format, cudaExtent extent,
                                       unsigned levels, unsigned flags) {
  auto* array = reinterpret_cast<cudaMipmappedArray_t>(&format);
  return OfRuntime(CUPTI_RUNTIME_TRACE_CBID_cudaMallocMipmappedArray_v5000,
                   cudaMallocMipmappedArray_v5000_params{&array, &format, extent, levels, flags})
      .bytes;
}

TEST(MemoryCalls, ArraysTakeTheBytesOfTheirElements) {
  EXPECT_EQ(MipmappedBytes(kTwoFloats, {10, 0, 0}, 1, 0), 10 * 8);
  EXPECT_EQ(MipmappedBytes(kTwoFloats, {8, 4, 2}, 2, 0), (64 + 8) * 8);
  EXPECT_EQ(MipmappedBytes(kTwoFloats, {4, 2, 0}, 99, 0), (8 + 2 + 1) * 8);
  EXPECT_EQ(MipmappedBytes(kTwoFloats, {4, 4, 6}, 99, cudaArrayCubemap), (16 + 4 + 1) * 6 * 8);
  EXPECT_EQ(MipmappedBytes(kTwoFloats, {4, 4, 0}, 1, cudaArraySparse), 0);
  EXPECT_EQ(MipmappedBytes({8, 8, 8, 0, cudaChannelFormatKindNV12}, {4, 4, 0}, 1, 0), std::nullopt);
}

TEST(MemoryCalls, AnArrayIsFreedByItsHandle) {
  CUDA_ARRAY_DESCRIPTOR shape{5, 3, CU_AD_FORMAT_HALF, 4};
  auto* array = reinterpret_cast<CUarray>(&shape);
  const MemoryEffect made =
      OfDriver(CUPTI_DRIVER_TRACE_CBID_cuArrayCreate_v2, cuArrayCreate_v2_params{&array, &shape});
  const MemoryEffect freed =
      OfDriver(CUPTI_DRIVER_TRACE_CBID_cuArrayDestroy, cuArrayDestroy_params{array});
  EXPECT_EQ(made.bytes, 5 * 3 * 8);
  EXPECT_EQ(freed.kind, format::Kind::kCudaFree);
  EXPECT_EQ(freed.address, made.address);
}

TEST(MemoryCalls, RetainingNamesTheHandleAndNoMapping) {
  CUmemGenericAllocationHandle handle = 77;
  const MemoryEffect effect = OfDriver(CUPTI_DRIVER_TRACE_CBID_cuMemRetainAllocationHandle,
                                       cuMemRetainAllocationHandle_params{&handle, &handle});
  EXPECT_EQ(effect.kind, format::Kind::kCudaRetain);
  EXPECT_EQ(effect.handle, 77);
  EXPECT_EQ(effect.address, 0);
}

}  // namespace
}  // namespace gpuprof::cuda
