// Allocations. Device memory is host memory that the driver remembers as the device's.
#include <sys/mman.h>

#include <map>
#include <set>

#include "tests/standin/driver/driver.h"

namespace gpuprof::standin {
namespace {

using driver::Allocation;
using driver::Lock;

std::map<uintptr_t, Allocation>& Allocations() {
  static auto& allocations = *new std::map<uintptr_t, Allocation>;
  return allocations;
}

// The addresses that came from pools, which outlive their context.
std::set<uintptr_t>& Pooled() {
  static auto& pooled = *new std::set<uintptr_t>;
  return pooled;
}

// Device bytes in use, by device.
uint64_t& Used(uint32_t device) {
  static auto& used = *new std::map<uint32_t, uint64_t>;
  return used[device];
}

uint64_t Capacity(CUcontext context) { return driver::Device(context->device).memory_bytes; }

uintptr_t Allocate(size_t bytes, Memory kind) {
  if (bytes == 0) return 0;
  CUcontext context = driver::CurrentContext();
  const auto lock = Lock();
  Require(bytes <= Capacity(context) - Used(context->device), CUDA_ERROR_OUT_OF_MEMORY);
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Require(block != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  if (kind == Memory::kDevice) Used(context->device) += bytes;
  const auto address = reinterpret_cast<uintptr_t>(block);
  Allocations()[address] = {bytes, kind, context->device, context, true};
  return address;
}

uintptr_t AllocateFromPool(size_t bytes, CUstream stream) {
  driver::Resolve(stream);
  const uintptr_t address = Allocate(bytes, Memory::kDevice);
  const auto lock = Lock();
  Pooled().insert(address);
  return address;
}

void Release(uintptr_t address, const Allocation& allocation) {
  Pooled().erase(address);
  if (allocation.kind == Memory::kDevice) Used(allocation.device) -= allocation.bytes;
  if (allocation.mapped_by_driver) munmap(reinterpret_cast<void*>(address), allocation.bytes);
}

void Free(uintptr_t address) {
  if (address == 0) return;
  const auto lock = Lock();
  const auto found = Allocations().find(address);
  Require(found != Allocations().end() && found->second.owner != nullptr);
  Release(address, found->second);
  Allocations().erase(found);
}

void WaitAndFree(uintptr_t address) {
  if (address != 0) driver::WaitFor(driver::CurrentContext());
  Free(address);
}

// A graph may use a captured allocation at any later time, so that one is never freed.
bool IsCapturing(CUstream handle) {
  CUstream stream = driver::Resolve(handle);
  const auto lock = Lock();
  return stream->capture != nullptr;
}

}  // namespace

void DeclareStaticMemory(void* address, size_t bytes, Memory kind) {
  const auto lock = Lock();
  Allocations()[reinterpret_cast<uintptr_t>(address)] = {bytes, kind};
}

namespace driver {

Allocation Locate(const void* address, size_t bytes) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  const auto lock = Lock();
  auto found = Allocations().upper_bound(number);
  if (found == Allocations().begin()) return {};
  const auto& [base, allocation] = *--found;
  if (number - base >= allocation.bytes) return {};
  Require(bytes <= allocation.bytes - (number - base));
  Allocation located = allocation;
  // Each device has its own copy of a static variable.
  if (located.owner == nullptr) located.device = CurrentContext()->device;
  return located;
}

void FreeMemoryOf(CUcontext context) {
  const auto lock = Lock();
  std::erase_if(Allocations(), [&](const auto& entry) {
    const bool ends = entry.second.owner == context && !Pooled().contains(entry.first);
    if (ends) Release(entry.first, entry.second);
    return ends;
  });
}

}  // namespace driver

namespace api {

void cuMemAlloc_v2(const cuMemAlloc_v2_params& p) {
  *p.dptr = Allocate(p.bytesize, Memory::kDevice);
}

void cuMemAllocPitch_v2(const cuMemAllocPitch_v2_params& p) {
  *p.pPitch = (p.WidthInBytes + 511) / 512 * 512;
  *p.dptr = Allocate(*p.pPitch * p.Height, Memory::kDevice);
}

void cuMemAllocManaged(const cuMemAllocManaged_params& p) {
  *p.dptr = Allocate(p.bytesize, Memory::kManaged);
}

void cuMemAllocAsync(const cuMemAllocAsync_params& p) {
  *p.dptr = AllocateFromPool(p.bytesize, p.hStream);
}

void cuDeviceGetDefaultMemPool(const cuDeviceGetDefaultMemPool_params& p) {
  *p.pool_out = reinterpret_cast<CUmemoryPool>(const_cast<DeviceInfo*>(&driver::Device(p.dev)));
}

void cuMemAllocFromPoolAsync(const cuMemAllocFromPoolAsync_params& p) {
  Require(p.pool != nullptr);
  *p.dptr = AllocateFromPool(p.bytesize, p.hStream);
}

// Physical memory is only a handle here, and to map it changes nothing.
void cuMemCreate(const cuMemCreate_params& p) {
  static std::atomic<CUmemGenericAllocationHandle> next_handle = 1;
  Require(p.size != 0 && p.prop != nullptr);
  *p.handle = next_handle++;
}

void cuMemRelease(const cuMemRelease_params& p) { Require(p.handle != 0); }

void cuMemMap(const cuMemMap_params& p) { Require(p.ptr != 0 && p.handle != 0); }

void cuMemUnmap(const cuMemUnmap_params& p) { Require(p.ptr != 0); }

void cuMemAllocHost_v2(const cuMemAllocHost_v2_params& p) {
  *p.pp = reinterpret_cast<void*>(Allocate(p.bytesize, Memory::kPinned));
}

void cuMemHostAlloc(const cuMemHostAlloc_params& p) {
  *p.pp = reinterpret_cast<void*>(Allocate(p.bytesize, Memory::kPinned));
}

void cuMemHostRegister_v2(const cuMemHostRegister_v2_params& p) {
  CUcontext context = driver::CurrentContext();
  Require(driver::Locate(p.p, 0).kind == Memory::kPageable,
          CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  const auto lock = Lock();
  Allocations()[reinterpret_cast<uintptr_t>(p.p)] = {p.bytesize, Memory::kPinned, context->device,
                                                     context};
}

void cuMemHostUnregister(const cuMemHostUnregister_params& p) {
  Free(reinterpret_cast<uintptr_t>(p.p));
}

void cuMemHostGetDevicePointer_v2(const cuMemHostGetDevicePointer_v2_params& p) {
  Require(driver::Locate(p.p, 0).kind == Memory::kPinned);
  *p.pdptr = reinterpret_cast<uintptr_t>(p.p);
}

void cuMemFree_v2(const cuMemFree_v2_params& p) { WaitAndFree(p.dptr); }

void cuMemFreeHost(const cuMemFreeHost_params& p) { WaitAndFree(reinterpret_cast<uintptr_t>(p.p)); }

void cuMemFreeAsync(const cuMemFreeAsync_params& p) {
  if (!IsCapturing(p.hStream)) Free(p.dptr);
}

void cuMemGetInfo_v2(const cuMemGetInfo_v2_params& p) {
  CUcontext context = driver::CurrentContext();
  const auto lock = Lock();
  *p.total = Capacity(context);
  *p.free = Capacity(context) - Used(context->device);
}

void cuPointerGetAttribute(const cuPointerGetAttribute_params& p) {
  const Allocation found = driver::Locate(reinterpret_cast<void*>(p.ptr), 0);
  Require(found.kind != Memory::kPageable);
  auto& answer = *static_cast<unsigned*>(p.data);
  switch (p.attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      answer = found.kind == Memory::kPinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
      break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      answer = found.kind == Memory::kManaged || found.kind == Memory::kManagedStatic;
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      answer = found.device;
      break;
    default:
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
}

}  // namespace api
}  // namespace gpuprof::standin
