// Allocation, copies and memsets.
#include "tests/standin/runtime/runtime.h"

namespace gpuprof::standin {
namespace {

using runtime::Address;
using runtime::Check;

CUdeviceptr* Out(void** pointer) {
  Require(pointer != nullptr);
  return reinterpret_cast<CUdeviceptr*>(pointer);
}

void Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return Check(::cuMemcpyHtoD(Address(to), from, bytes));
    case cudaMemcpyDeviceToHost:
      return Check(::cuMemcpyDtoH(to, Address(from), bytes));
    case cudaMemcpyDeviceToDevice:
      return Check(::cuMemcpyDtoD(Address(to), Address(from), bytes));
    default:
      return Check(::cuMemcpy(Address(to), Address(from), bytes));
  }
}

void Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return Check(::cuMemcpyHtoDAsync(Address(to), from, bytes, stream));
    case cudaMemcpyDeviceToHost:
      return Check(::cuMemcpyDtoHAsync(to, Address(from), bytes, stream));
    case cudaMemcpyDeviceToDevice:
      return Check(::cuMemcpyDtoDAsync(Address(to), Address(from), bytes, stream));
    default:
      return Check(::cuMemcpyAsync(Address(to), Address(from), bytes, stream));
  }
}

template <typename Parameters>
char* PartOfSymbol(const Parameters& p) {
  const runtime::Variable variable = runtime::FindVariable(p.symbol);
  Require(p.offset <= variable.bytes && p.count <= variable.bytes - p.offset);
  return variable.storage + p.offset;
}

template <typename Parameters>
CUDA_MEMCPY3D Rectangle(const Parameters& p) {
  Require(p.width <= p.dpitch && p.width <= p.spitch, cudaErrorInvalidPitchValue);
  return runtime::DriverCopy(
      runtime::FlatCopy(p.dst, p.dpitch, p.src, p.spitch, p.width, p.height, p.kind));
}

}  // namespace

namespace runtime {

cudaMemcpy3DParms FlatCopy(void* destination, size_t destination_pitch, const void* source,
                           size_t source_pitch, size_t width, size_t height, cudaMemcpyKind kind) {
  return {.srcPtr = {const_cast<void*>(source), source_pitch, width, height},
          .dstPtr = {destination, destination_pitch, width, height},
          .extent = {width, height, 1},
          .kind = kind};
}

CUDA_MEMCPY3D DriverCopy(const cudaMemcpy3DParms& copy) {
  Require(copy.srcArray == nullptr && copy.dstArray == nullptr, cudaErrorNotSupported);
  const auto side = [&](cudaMemcpyKind kind_with_host_here) {
    if (copy.kind == cudaMemcpyDefault) return CU_MEMORYTYPE_UNIFIED;
    const bool host = copy.kind == kind_with_host_here || copy.kind == cudaMemcpyHostToHost;
    return host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  };
  return {.srcXInBytes = copy.srcPos.x,
          .srcY = copy.srcPos.y,
          .srcZ = copy.srcPos.z,
          .srcMemoryType = side(cudaMemcpyHostToDevice),
          .srcHost = copy.srcPtr.ptr,
          .srcDevice = Address(copy.srcPtr.ptr),
          .srcPitch = copy.srcPtr.pitch,
          .srcHeight = copy.srcPtr.ysize,
          .dstXInBytes = copy.dstPos.x,
          .dstY = copy.dstPos.y,
          .dstZ = copy.dstPos.z,
          .dstMemoryType = side(cudaMemcpyDeviceToHost),
          .dstHost = copy.dstPtr.ptr,
          .dstDevice = Address(copy.dstPtr.ptr),
          .dstPitch = copy.dstPtr.pitch,
          .dstHeight = copy.dstPtr.ysize,
          .WidthInBytes = copy.extent.width,
          .Height = copy.extent.height,
          .Depth = copy.extent.depth};
}

}  // namespace runtime

namespace api {

void cudaMalloc(const cudaMalloc_v3020_params& p) { Check(::cuMemAlloc(Out(p.devPtr), p.size)); }

void cudaMallocPitch(const cudaMallocPitch_v3020_params& p) {
  Check(::cuMemAllocPitch(Out(p.devPtr), p.pitch, p.width, p.height, 4));
}

void cudaMalloc3D(const cudaMalloc3D_v3020_params& p) {
  cudaPitchedPtr& block = *p.pitchedDevPtr = {nullptr, 0, p.extent.width, p.extent.height};
  Check(::cuMemAllocPitch(Out(&block.ptr), &block.pitch, p.extent.width,
                          p.extent.height * p.extent.depth, 4));
}

void cudaMallocManaged(const cudaMallocManaged_v6000_params& p) {
  Check(::cuMemAllocManaged(Out(p.devPtr), p.size, p.flags));
}

void cudaMallocAsync(const cudaMallocAsync_v11020_params& p) {
  Check(::cuMemAllocAsync(Out(p.devPtr), p.size, p.hStream));
}

void cudaDeviceGetDefaultMemPool(const cudaDeviceGetDefaultMemPool_v11020_params& p) {
  Check(::cuDeviceGetDefaultMemPool(p.memPool, p.device));
}

void cudaMallocFromPoolAsync(const cudaMallocFromPoolAsync_v11020_params& p) {
  Check(::cuMemAllocFromPoolAsync(Out(p.ptr), p.size, p.memPool, p.stream));
}

void cudaMallocHost(const cudaMallocHost_v3020_params& p) {
  Check(::cuMemHostAlloc(p.ptr, p.size, 0));
}

void cudaHostAlloc(const cudaHostAlloc_v3020_params& p) {
  Check(::cuMemHostAlloc(p.pHost, p.size, p.flags));
}

void cudaHostRegister(const cudaHostRegister_v4000_params& p) {
  Check(::cuMemHostRegister(p.ptr, p.size, p.flags));
}

void cudaHostUnregister(const cudaHostUnregister_v4000_params& p) {
  Check(::cuMemHostUnregister(p.ptr));
}

void cudaHostGetDevicePointer(const cudaHostGetDevicePointer_v3020_params& p) {
  Check(::cuMemHostGetDevicePointer(Out(p.pDevice), p.pHost, p.flags));
}

void cudaFree(const cudaFree_v3020_params& p) { Check(::cuMemFree(Address(p.devPtr))); }

void cudaFreeHost(const cudaFreeHost_v3020_params& p) { Check(::cuMemFreeHost(p.ptr)); }

void cudaFreeAsync(const cudaFreeAsync_v11020_params& p) {
  Check(::cuMemFreeAsync(Address(p.devPtr), p.hStream));
}

void cudaMemGetInfo(const cudaMemGetInfo_v3020_params& p) {
  Check(::cuMemGetInfo(p.free, p.total));
}

void cudaPointerGetAttributes(const cudaPointerGetAttributes_v4000_params& p) {
  const auto get = [&](CUpointer_attribute attribute, int otherwise) {
    ::cuPointerGetAttribute(&otherwise, attribute, Address(p.ptr));
    return otherwise;
  };
  // The driver's host and device types have the runtime's numbers.
  auto type = static_cast<cudaMemoryType>(get(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0));
  if (get(CU_POINTER_ATTRIBUTE_IS_MANAGED, 0) != 0) type = cudaMemoryTypeManaged;
  void* pointer = const_cast<void*>(p.ptr);
  *p.attributes = {type, get(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, cudaInvalidDeviceId),
                   type != cudaMemoryTypeUnregistered ? pointer : nullptr,
                   type != cudaMemoryTypeDevice ? pointer : nullptr};
}

// Managed memory does not migrate here, so hints about it change nothing.
void cudaMemPrefetchAsync(const cudaMemPrefetchAsync_v12020_params&) {}

void cudaMemAdvise(const cudaMemAdvise_v12020_params&) {}

void cudaStreamAttachMemAsync(const cudaStreamAttachMemAsync_v6000_params&) {}

void cudaGetSymbolAddress(const cudaGetSymbolAddress_v3020_params& p) {
  *p.devPtr = runtime::FindVariable(p.symbol).storage;
}

void cudaGetSymbolSize(const cudaGetSymbolSize_v3020_params& p) {
  *p.size = runtime::FindVariable(p.symbol).bytes;
}

void cudaMemcpy(const cudaMemcpy_v3020_params& p) { Copy(p.dst, p.src, p.count, p.kind); }

void cudaMemcpyAsync(const cudaMemcpyAsync_v3020_params& p) {
  Copy(p.dst, p.src, p.count, p.kind, p.stream);
}

void cudaMemcpyToSymbol(const cudaMemcpyToSymbol_v3020_params& p) {
  Copy(PartOfSymbol(p), p.src, p.count, p.kind);
}

void cudaMemcpyToSymbolAsync(const cudaMemcpyToSymbolAsync_v3020_params& p) {
  Copy(PartOfSymbol(p), p.src, p.count, p.kind, p.stream);
}

void cudaMemcpyFromSymbol(const cudaMemcpyFromSymbol_v3020_params& p) {
  Copy(p.dst, PartOfSymbol(p), p.count, p.kind);
}

void cudaMemcpyFromSymbolAsync(const cudaMemcpyFromSymbolAsync_v3020_params& p) {
  Copy(p.dst, PartOfSymbol(p), p.count, p.kind, p.stream);
}

// The driver knows each address's device, so it needs no contexts.
void cudaMemcpyPeer(const cudaMemcpyPeer_v4000_params& p) {
  Check(::cuMemcpyPeer(Address(p.dst), nullptr, Address(p.src), nullptr, p.count));
}

void cudaMemcpyPeerAsync(const cudaMemcpyPeerAsync_v4000_params& p) {
  Check(::cuMemcpyPeerAsync(Address(p.dst), nullptr, Address(p.src), nullptr, p.count, p.stream));
}

void cudaMemcpy2D(const cudaMemcpy2D_v3020_params& p) {
  const CUDA_MEMCPY3D copy = Rectangle(p);
  Check(::cuMemcpy3D(&copy));
}

void cudaMemcpy2DAsync(const cudaMemcpy2DAsync_v3020_params& p) {
  const CUDA_MEMCPY3D copy = Rectangle(p);
  Check(::cuMemcpy3DAsync(&copy, p.stream));
}

void cudaMemcpy3D(const cudaMemcpy3D_v3020_params& p) {
  const CUDA_MEMCPY3D copy = runtime::DriverCopy(*p.p);
  Check(::cuMemcpy3D(&copy));
}

void cudaMemcpy3DAsync(const cudaMemcpy3DAsync_v3020_params& p) {
  const CUDA_MEMCPY3D copy = runtime::DriverCopy(*p.p);
  Check(::cuMemcpy3DAsync(&copy, p.stream));
}

void cudaMemcpyBatchAsync(const cudaMemcpyBatchAsync_v13000_params& p) {
  std::vector<CUdeviceptr> destinations;
  std::vector<CUdeviceptr> sources;
  for (size_t i = 0; i < p.count; ++i) {
    destinations.push_back(Address(p.dsts[i]));
    sources.push_back(Address(p.srcs[i]));
  }
  Check(::cuMemcpyBatchAsync(destinations.data(), sources.data(), const_cast<size_t*>(p.sizes),
                             p.count, nullptr, nullptr, 0, p.stream));
}

void cudaMemset(const cudaMemset_v3020_params& p) {
  Check(::cuMemsetD8(Address(p.devPtr), p.value, p.count));
}

void cudaMemsetAsync(const cudaMemsetAsync_v3020_params& p) {
  Check(::cuMemsetD8Async(Address(p.devPtr), p.value, p.count, p.stream));
}

void cudaMemset2D(const cudaMemset2D_v3020_params& p) {
  Check(::cuMemsetD2D8(Address(p.devPtr), p.pitch, p.value, p.width, p.height));
}

void cudaMemset2DAsync(const cudaMemset2DAsync_v3020_params& p) {
  Check(::cuMemsetD2D8Async(Address(p.devPtr), p.pitch, p.value, p.width, p.height, p.stream));
}

}  // namespace api
}  // namespace gpuprof::standin
