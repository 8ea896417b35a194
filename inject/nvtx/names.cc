#include "inject/nvtx/names.h"

#include <nvtx3/nvToolsExtCuda.h>
#include <nvtx3/nvToolsExtCudaRt.h>

#include "inject/cuda/cuda_source.h"
#include "inject/python/thread_names.h"
#include "inject/session/threads.h"

namespace gpuprof::nvtx {
namespace {

struct Category {
  std::atomic<uint64_t> key;
  std::atomic<const StoredString*> name;
};
constexpr size_t kMaxProbes = 64;
constinit Category categories[8192]{};

Category* FindCategory(nvtxDomainHandle_t domain, uint32_t category, bool add) {
  const uint64_t key = (KeyOf(domain) + category) * 0x9E3779B97F4A7C15;
  for (size_t probe = 0; probe < kMaxProbes; ++probe) {
    Category& slot = categories[((key >> 40) + probe) % std::size(categories)];
    uint64_t found = slot.key;
    if (found == 0 && !add) return nullptr;
    if (found == 0 && slot.key.compare_exchange_strong(found, key)) return &slot;
    if (found == key) return &slot;
  }
  return nullptr;
}

// Returns 0 for a thread that we do not track, whose name then lasts for ever.
uint64_t ScopeOfThread(pid_t tid) {
  for (const ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    if (tid != 0 && thread->tid == tid) return thread->scope;
  }
  return 0;
}

void NamePosixThread(pthread_t handle, std::string_view name) {
  for (const ThreadSlot* thread = FirstThread(); thread != nullptr; thread = thread->next) {
    if (const pid_t tid = thread->tid; tid != 0 && thread->handle == handle) NameThread(tid, name);
  }
}

}  // namespace

nvtxDomainHandle_t CreateDomain(std::string_view name) {
  const StoredString* stored = StoreString(Shorten(name, Attributes::kMaxShortText));
  return reinterpret_cast<nvtxDomainHandle_t>(const_cast<StoredString*>(stored));
}

nvtxStringHandle_t RegisterString(std::string_view text) {
  return reinterpret_cast<nvtxStringHandle_t>(const_cast<StoredString*>(StoreString(text)));
}

void NameCategory(nvtxDomainHandle_t domain, uint32_t category, std::string_view name) {
  if (Category* slot = FindCategory(domain, category, true)) {
    slot->name = StoreString(Shorten(name, Attributes::kMaxShortText));
  } else {
    StoreRemark({"too many NVTX categories: the later ones have numbers but no names"});
  }
}

std::string_view CategoryName(nvtxDomainHandle_t domain, uint32_t category) {
  const Category* slot = FindCategory(domain, category, false);
  const StoredString* name = slot != nullptr ? slot->name.load() : nullptr;
  return name != nullptr ? name->View() : std::string_view();
}

void NameThread(uint32_t tid, std::string_view name) {
  PendingEvent event(Kind::kThreadAlias);
  event.SetName(name);
  // Many programs pass pthread_self(), although NVTX asks for the kernel's id.
  if (tid == static_cast<uint32_t>(pthread_self())) tid = ThreadId();
  event.Set(Field::kId, tid);
  RecordName(event, tid, ScopeOfThread(tid));
  python::PreferThreadName(tid, name);
}

void NameStream(void* stream, std::string_view name) {
  const std::optional<uint32_t> id = CudaStreamId(stream);
  if (!id) return;
  PendingEvent event(Kind::kStreamName);
  event.SetName(name);
  event.attributes.AddNumber(LabelTag::kStream, *id);
  RecordName(event, *id);
}

void NameDevice(int device, std::string_view name) {
  if (device < 0) return;
  PendingEvent event(Kind::kDeviceAlias);
  event.SetName(name);
  event.attributes.AddNumber(LabelTag::kDevice, device);
  RecordName(event, device);
}

void NameResource(const nvtxResourceAttributes_t* attributes) {
  const nvtxResourceAttributes_t resource = ReadAttributes(attributes);
  const uint64_t id = resource.identifier.ullValue;
  WithMessage(resource.messageType, resource.message, [&](std::string_view name) {
    switch (resource.identifierType) {
      case NVTX_RESOURCE_TYPE_GENERIC_THREAD_NATIVE:
        return NameThread(id, name);
      case NVTX_RESOURCE_TYPE_GENERIC_THREAD_POSIX:
        return NamePosixThread(id, name);
      case NVTX_RESOURCE_TYPE_CUDA_STREAM:
      case NVTX_RESOURCE_TYPE_CUDART_STREAM:
        return NameStream(reinterpret_cast<void*>(id), name);
      case NVTX_RESOURCE_TYPE_CUDA_DEVICE:
      case NVTX_RESOURCE_TYPE_CUDART_DEVICE:
        return NameDevice(static_cast<int>(id), name);
      default:
        return;
    }
  });
}

}  // namespace gpuprof::nvtx
