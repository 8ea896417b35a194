// PyTorch reports host memory to profilers only through a table behind a mutex, which a fork can
// leave locked, so we intercept the host allocator itself. Other allocators always report.
#include "inject/torch/allocations.h"

#include <dlfcn.h>

#include "inject/linking/imports.h"
#include "inject/session/threads.h"
#include "inject/torch/shared_stack.h"

namespace gpuprof::torch {
namespace {

constexpr const char* kAllocate = "_ZN3c109alloc_cpuEm";
constexpr const char* kFree = "_ZN3c108free_cpuEPv";
constexpr const char* kReport = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";

struct Device {  // As c10::Device.
  int8_t type = 0, index = -1;
};

void* Allocate(size_t bytes);
void Free(void* memory);
void Report(void* memory, int64_t change, size_t allocated, size_t reserved, Device device);

constinit decltype(&Allocate) real_allocate = nullptr;
constinit decltype(&Free) real_free = nullptr;
constinit decltype(&Report) real_report = nullptr;

[[gnu::noinline]] void RecordChange(Kind kind, void* memory, uint64_t bytes, Device device) {
  const ErrnoGuard errno_guard;
  if (memory == nullptr || !Recording()) return;
  PendingEvent event(kind);
  event.Set(Field::kAddress, reinterpret_cast<uint64_t>(memory));
  if (bytes != 0) event.Set(Field::kBytes, bytes);
  if (device.type != 0) event.attributes.AddNumber(LabelTag::kDeviceType, device.type);
  if (device.index > 0) event.attributes.AddNumber(LabelTag::kDevice, device.index);
  if (kind == Kind::kTensorAllocate) AttachStackUnlessShared(event, /*share=*/false);
  Record(event);
}

void* Allocate(size_t bytes) {
  void* memory = real_allocate(bytes);
  RecordChange(Kind::kTensorAllocate, memory, bytes, {});
  return memory;
}

void Free(void* memory) {
  // Recorded first, since another thread may then get the same address.
  RecordChange(Kind::kTensorFree, memory, 0, {});
  real_free(memory);
}

void Report(void* memory, int64_t change, size_t allocated, size_t reserved, Device device) {
  if (change > 0) RecordChange(Kind::kTensorAllocate, memory, change, device);
  if (change < 0) RecordChange(Kind::kTensorFree, memory, -change, device);
  real_report(memory, change, allocated, reserved, device);
}

template <typename Function>
bool Resolve(Function*& function, void* library, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace

bool WatchAllocations(void* library) {
  if (!Resolve(real_allocate, library, kAllocate) || !Resolve(real_free, library, kFree) ||
      !Resolve(real_report, library, kReport)) {
    return false;
  }
  const Import allocate{kAllocate, reinterpret_cast<void*>(Allocate)};
  const Import free{kFree, reinterpret_cast<void*>(Free)};
  const Import report{kReport, reinterpret_cast<void*>(Report)};
  // What libc10 itself reports, while torch.profiler runs, is the host memory that we have seen.
  const bool has_host = RedirectImports("libc10.so", {allocate, free}) >= 2;
  RedirectImports("libc10_", {report});
  RedirectImports("libtorch", {allocate, free, report});
  return has_host;
}

}  // namespace gpuprof::torch
