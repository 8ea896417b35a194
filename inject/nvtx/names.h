// NVTX calls that give names: to domains, strings, categories, threads, streams and devices.
// Any thread may call them, whether or not the window is open.
#pragma once

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <string_view>

#include "inject/nvtx/string_store.h"
#include "inject/nvtx/text.h"

namespace gpuprof::nvtx {

// A domain's handle is its stored name, so libraries that use the same name share the domain.
inline const StoredString* NameOf(nvtxDomainHandle_t domain) {
  return reinterpret_cast<const StoredString*>(domain);
}
inline uint64_t KeyOf(nvtxDomainHandle_t domain) {
  return domain == nullptr ? 0 : NameOf(domain)->hash;
}

nvtxDomainHandle_t CreateDomain(std::string_view name);
nvtxStringHandle_t RegisterString(std::string_view text);

void NameCategory(nvtxDomainHandle_t domain, uint32_t category, std::string_view name);
std::string_view CategoryName(nvtxDomainHandle_t domain, uint32_t category);  // Lock-free.

void NameThread(uint32_t tid, std::string_view name);
void NameStream(void* stream, std::string_view name);
void NameDevice(int device, std::string_view name);
void NameResource(const nvtxResourceAttributes_t* attributes);

// Calls `use` with the text of a message of any type.
template <typename Use>
[[gnu::always_inline]] inline auto WithMessage(int32_t type, nvtxMessageValue_t message, Use use) {
  if (type == NVTX_MESSAGE_TYPE_REGISTERED && message.registered != nullptr) {
    return use(reinterpret_cast<const StoredString*>(message.registered)->View());
  }
  if (type == NVTX_MESSAGE_TYPE_UNICODE) return use(Text(message.unicode).View());
  return use(Text(type == NVTX_MESSAGE_TYPE_ASCII ? message.ascii : nullptr).View());
}

// A copy of a versioned structure, with zeros for whatever the caller's version lacks.
template <typename Attributes>
Attributes ReadAttributes(const Attributes* given) {
  if (given != nullptr && given->size >= sizeof(Attributes)) [[likely]] {
    return *given;
  }
  Attributes attributes{};
  if (given != nullptr) std::memcpy(&attributes, given, given->size);
  return attributes;
}

}  // namespace gpuprof::nvtx
