#include "tests/replay/nvtx_player.h"

#include <unistd.h>

#include <cstring>

namespace gpuprof::replay {

NvtxPlayer::NvtxPlayer(const Process& process)
    : process_(process), range_ids_(process.annotations.size()) {
  for (const auto& [id, name] : process.domains) domains_[id] = nvtxDomainCreateA(name);
  for (const auto& [key, name] : process.categories) {
    nvtxDomainNameCategoryA(domains_[key.first], key.second, name);
  }
}

void NvtxPlayer::NameThisThread(ThreadIndex thread) const {
  const auto name = process_.thread_names.find(thread);
  if (name != process_.thread_names.end()) nvtxNameOsThreadA(gettid(), name->second);
}

nvtxEventAttributes_t NvtxPlayer::Attributes(const Annotation& annotation) {
  nvtxEventAttributes_t attributes{
      .version = NVTX_VERSION,
      .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
      .category = annotation.category,
      .colorType = annotation.colour ? NVTX_COLOR_ARGB : NVTX_COLOR_UNKNOWN,
      .color = annotation.colour.value_or(0),
      .messageType = NVTX_MESSAGE_TYPE_ASCII,
      .message = {annotation.text}};
  // The variant's alternatives are in the order of nvtxPayloadType_t.
  attributes.payloadType = static_cast<int32_t>(annotation.payload.index());
  std::visit([&](auto value) { std::memcpy(&attributes.payload, &value, sizeof(value)); },
             annotation.payload);
  if (annotation.registered) {
    nvtxStringHandle_t& handle = strings_[{annotation.domain, annotation.text}];
    if (handle == nullptr) {
      handle = nvtxDomainRegisterStringA(domains_[annotation.domain], annotation.text);
    }
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = handle;
  }
  return attributes;
}

void NvtxPlayer::Begin(size_t index) {
  const Annotation& annotation = process_.annotations[index];
  const nvtxEventAttributes_t attributes = Attributes(annotation);
  nvtxDomainHandle_t domain = domains_[annotation.domain];
  switch (annotation.style) {
    case Annotation::Style::kPushPop:
      domain != nullptr ? nvtxDomainRangePushEx(domain, &attributes) : nvtxRangePushEx(&attributes);
      break;
    case Annotation::Style::kStartEnd:
      range_ids_[index] = domain != nullptr ? nvtxDomainRangeStartEx(domain, &attributes)
                                            : nvtxRangeStartEx(&attributes);
      break;
    case Annotation::Style::kMark:
      domain != nullptr ? nvtxDomainMarkEx(domain, &attributes) : nvtxMarkEx(&attributes);
      break;
  }
}

void NvtxPlayer::End(size_t index) {
  const Annotation& annotation = process_.annotations[index];
  nvtxDomainHandle_t domain = domains_[annotation.domain];
  if (annotation.style == Annotation::Style::kPushPop) {
    domain != nullptr ? nvtxDomainRangePop(domain) : nvtxRangePop();
  } else {
    domain != nullptr ? nvtxDomainRangeEnd(domain, range_ids_[index])
                      : nvtxRangeEnd(range_ids_[index]);
  }
}

}  // namespace gpuprof::replay
