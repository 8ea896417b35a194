#include "inject/cuda/memory_calls.h"

#include <algorithm>

namespace gpuprof::cuda {
namespace {

using format::Kind;
using format::Memory;

uint64_t Number(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
uint64_t Number(CUdeviceptr address) { return address; }

// CUDA accepts a null result pointer in some calls for 0 bytes.
template <typename Pointer>
MemoryEffect Allocated(const Pointer* result, std::optional<uint64_t> bytes, Memory memory) {
  return {.kind = Kind::kCudaAllocate,
          .address = result != nullptr ? Number(*result) : 0,
          .bytes = bytes,
          .memory = memory};
}

template <typename Pointer>
MemoryEffect FromPool(const Pointer* result, uint64_t bytes) {
  MemoryEffect effect = Allocated(result, bytes, Memory::kDevice);
  effect.outlives_context = true;
  return effect;
}

template <typename Pointer>
MemoryEffect Pitched(const Pointer* result, const size_t* pitch, uint64_t rows) {
  return Allocated(result, pitch != nullptr ? *pitch * rows : 0, Memory::kDevice);
}

MemoryEffect Freed(auto pointer) { return {.kind = Kind::kCudaFree, .address = Number(pointer)}; }

MemoryEffect Created(const cuMemCreate_params& call) {
  MemoryEffect effect{.kind = Kind::kCudaAllocate,
                      .handle = *call.handle,
                      .bytes = call.size,
                      .memory = Memory::kPinned,
                      .outlives_context = true};
  if (call.prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
    effect.memory = Memory::kDevice;
    effect.device = call.prop->location.id;
  }
  return effect;
}

// These two give 0 for compressed and planar formats, which have no whole element.
uint64_t ElementBytes(const cudaChannelFormatDesc& format) {
  const bool is_plain = format.f == cudaChannelFormatKindSigned ||
                        format.f == cudaChannelFormatKindUnsigned ||
                        format.f == cudaChannelFormatKindFloat;
  return is_plain ? (format.x + format.y + format.z + format.w) / 8 : 0;
}

uint64_t ElementBytes(CUarray_format format, uint64_t channels) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4 * channels;
    default:
      return 0;
  }
}

// The runtime's flags have the driver's values. CUDA does not tell the padding that it adds.
std::optional<uint64_t> ArrayBytes(uint64_t element, cudaExtent extent, unsigned flags,
                                   unsigned levels = 1) {
  // These get their memory from cuMemCreate.
  if ((flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  if (element == 0) return std::nullopt;
  const bool has_layers = (flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  const auto at_least_one = [](uint64_t length) { return std::max<uint64_t>(length, 1); };
  uint64_t elements = 0;
  for (unsigned level = 0; level < at_least_one(levels); ++level) {
    elements +=
        at_least_one(extent.width) * at_least_one(extent.height) * at_least_one(extent.depth);
    if (std::max({extent.width, extent.height, has_layers ? 0 : extent.depth}) <= 1) break;
    extent = {extent.width / 2, extent.height / 2, has_layers ? extent.depth : extent.depth / 2};
  }
  return elements * element;
}

std::optional<uint64_t> ArrayBytes(const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned levels = 1) {
  return ArrayBytes(ElementBytes(array.Format, array.NumChannels),
                    {array.Width, array.Height, array.Depth}, array.Flags, levels);
}

MemoryEffect Array(const auto* result, std::optional<uint64_t> bytes) {
  return Allocated(result, bytes, Memory::kArray);
}

// A case for one call, in which `p` is its parameters.
#define GPROF_CALL(domain, name, ...)                               \
  case CUPTI_##domain##_TRACE_CBID_##name: {                        \
    const auto& p = *static_cast<const name##_params*>(parameters); \
    return __VA_ARGS__;                                             \
  }

std::optional<MemoryEffect> OfRuntimeCall(CUpti_CallbackId id, const void* parameters) {
  // clang-format off
  switch (id) {
    GPROF_CALL(RUNTIME, cudaMalloc_v3020, Allocated(p.devPtr, p.size, Memory::kDevice))
    GPROF_CALL(RUNTIME, cudaMallocPitch_v3020, Pitched(p.devPtr, p.pitch, p.height))
    GPROF_CALL(RUNTIME, cudaMalloc3D_v3020,
               Pitched(&p.pitchedDevPtr->ptr, &p.pitchedDevPtr->pitch,
                       p.extent.height * p.extent.depth))
    GPROF_CALL(RUNTIME, cudaMallocManaged_v6000, Allocated(p.devPtr, p.size, Memory::kManaged))
    GPROF_CALL(RUNTIME, cudaMallocAsync_v11020, FromPool(p.devPtr, p.size))
    GPROF_CALL(RUNTIME, cudaMallocAsync_ptsz_v11020, FromPool(p.devPtr, p.size))
    GPROF_CALL(RUNTIME, cudaMallocFromPoolAsync_v11020, FromPool(p.ptr, p.size))
    GPROF_CALL(RUNTIME, cudaMallocFromPoolAsync_ptsz_v11020, FromPool(p.ptr, p.size))
    GPROF_CALL(RUNTIME, cudaMallocHost_v3020, Allocated(p.ptr, p.size, Memory::kPinned))
    GPROF_CALL(RUNTIME, cudaHostAlloc_v3020, Allocated(p.pHost, p.size, Memory::kPinned))
    GPROF_CALL(RUNTIME, cudaHostRegister_v4000, Allocated(&p.ptr, p.size, Memory::kPinned))
    GPROF_CALL(RUNTIME, cudaMallocArray_v3020,
               Array(p.array, ArrayBytes(ElementBytes(*p.desc), {p.width, p.height, 0}, p.flags)))
    GPROF_CALL(RUNTIME, cudaMalloc3DArray_v3020,
               Array(p.array, ArrayBytes(ElementBytes(*p.desc), p.extent, p.flags)))
    GPROF_CALL(RUNTIME, cudaMallocMipmappedArray_v5000,
               Array(p.mipmappedArray,
                     ArrayBytes(ElementBytes(*p.desc), p.extent, p.flags, p.numLevels)))
    GPROF_CALL(RUNTIME, cudaFree_v3020, Freed(p.devPtr))
    GPROF_CALL(RUNTIME, cudaFreeAsync_v11020, Freed(p.devPtr))
    GPROF_CALL(RUNTIME, cudaFreeAsync_ptsz_v11020, Freed(p.devPtr))
    GPROF_CALL(RUNTIME, cudaFreeHost_v3020, Freed(p.ptr))
    GPROF_CALL(RUNTIME, cudaHostUnregister_v4000, Freed(p.ptr))
    GPROF_CALL(RUNTIME, cudaFreeArray_v3020, Freed(p.array))
    GPROF_CALL(RUNTIME, cudaFreeMipmappedArray_v5000, Freed(p.mipmappedArray))
    default: return std::nullopt;
  }
  // clang-format on
}

// The calls that _v2 replaced have 32-bit addresses, and no 64-bit program can use them.
std::optional<MemoryEffect> OfDriverCall(CUpti_CallbackId id, const void* parameters) {
  // clang-format off
  switch (id) {
    GPROF_CALL(DRIVER, cuMemAlloc_v2, Allocated(p.dptr, p.bytesize, Memory::kDevice))
    GPROF_CALL(DRIVER, cuMemAllocPitch_v2, Pitched(p.dptr, p.pPitch, p.Height))
    GPROF_CALL(DRIVER, cuMemAllocManaged, Allocated(p.dptr, p.bytesize, Memory::kManaged))
    GPROF_CALL(DRIVER, cuMemAllocAsync, FromPool(p.dptr, p.bytesize))
    GPROF_CALL(DRIVER, cuMemAllocAsync_ptsz, FromPool(p.dptr, p.bytesize))
    GPROF_CALL(DRIVER, cuMemAllocFromPoolAsync, FromPool(p.dptr, p.bytesize))
    GPROF_CALL(DRIVER, cuMemAllocFromPoolAsync_ptsz, FromPool(p.dptr, p.bytesize))
    GPROF_CALL(DRIVER, cuMemAllocHost_v2, Allocated(p.pp, p.bytesize, Memory::kPinned))
    case CUPTI_DRIVER_TRACE_CBID_cuMemHostAlloc_v2:
    GPROF_CALL(DRIVER, cuMemHostAlloc, Allocated(p.pp, p.bytesize, Memory::kPinned))
    GPROF_CALL(DRIVER, cuMemHostRegister, Allocated(&p.p, p.bytesize, Memory::kPinned))
    GPROF_CALL(DRIVER, cuMemHostRegister_v2, Allocated(&p.p, p.bytesize, Memory::kPinned))
    GPROF_CALL(DRIVER, cuArrayCreate_v2,
               Array(p.pHandle, ArrayBytes({p.pAllocateArray->Width, p.pAllocateArray->Height, 0,
                                            p.pAllocateArray->Format,
                                            p.pAllocateArray->NumChannels, 0})))
    GPROF_CALL(DRIVER, cuArray3DCreate_v2, Array(p.pHandle, ArrayBytes(*p.pAllocateArray)))
    GPROF_CALL(DRIVER, cuMipmappedArrayCreate,
               Array(p.pHandle, ArrayBytes(*p.pMipmappedArrayDesc, p.numMipmapLevels)))
    GPROF_CALL(DRIVER, cuMemFree_v2, Freed(p.dptr))
    GPROF_CALL(DRIVER, cuMemFreeAsync, Freed(p.dptr))
    GPROF_CALL(DRIVER, cuMemFreeAsync_ptsz, Freed(p.dptr))
    GPROF_CALL(DRIVER, cuMemFreeHost, Freed(p.p))
    GPROF_CALL(DRIVER, cuMemHostUnregister, Freed(p.p))
    GPROF_CALL(DRIVER, cuArrayDestroy, Freed(p.hArray))
    GPROF_CALL(DRIVER, cuMipmappedArrayDestroy, Freed(p.hMipmappedArray))
    GPROF_CALL(DRIVER, cuMemCreate, Created(p))
    GPROF_CALL(DRIVER, cuMemRetainAllocationHandle, MemoryEffect{Kind::kCudaRetain, 0, *p.handle})
    GPROF_CALL(DRIVER, cuMemRelease, MemoryEffect{Kind::kCudaFree, 0, p.handle})
    GPROF_CALL(DRIVER, cuMemMap, MemoryEffect{Kind::kCudaRetain, p.ptr, p.handle})
    GPROF_CALL(DRIVER, cuMemUnmap, MemoryEffect{Kind::kCudaUnmap, p.ptr, 0, p.size})
    default: return std::nullopt;
  }
  // clang-format on
}

#undef GPROF_CALL

}  // namespace

std::optional<MemoryEffect> MemoryEffectOf(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                           const void* parameters) {
  if (parameters == nullptr) return std::nullopt;
  const auto effect = domain == CUPTI_CB_DOMAIN_RUNTIME_API ? OfRuntimeCall(id, parameters)
                                                            : OfDriverCall(id, parameters);
  return effect && (effect->address != 0 || effect->handle != 0) ? effect : std::nullopt;
}

}  // namespace gpuprof::cuda
