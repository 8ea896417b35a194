#include "inject/nvtx/injection.h"

#include "inject/linking/hook.h"
#include "inject/nccl/calls.h"
#include "inject/nccl/plugin.h"
#include "inject/nvtx/held_ranges.h"
#include "inject/nvtx/ranges.h"
#include "inject/nvtx/trigger.h"
#include "inject/session/session.h"

namespace gpuprof::nvtx {
namespace {

using Domain = nvtxDomainHandle_t;
using EventAttributes = const nvtxEventAttributes_t*;

// The ranges of this domain also go to inject/nccl.
bool IsNccl(Domain domain) { return domain != nullptr && NameOf(domain)->View() == "NCCL"; }

[[gnu::noinline]] void PassPushToNccl(EventAttributes attributes) {
  const nvtxEventAttributes_t given = ReadAttributes(attributes);
  WithMessage(given.messageType, given.message,
              [&](std::string_view name) { nccl::OnPush(name, given); });
}

class FunctionTable {
 public:
  FunctionTable(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &slots_, &size_) == 0) size_ = 0;
  }

  // Older versions of NVTX have fewer slots. A slot that we leave empty does nothing.
  template <typename Function>
  void Set(unsigned id, Function function) {
    if (id >= size_ || slots_[id] == nullptr) return;
    *slots_[id] = reinterpret_cast<NvtxFunctionPointer>(+function);
  }

 private:
  NvtxFunctionTable slots_ = nullptr;
  unsigned size_ = 0;
};

// Every call with a string has a narrow and a wide form, and the wide one has the next id.
template <typename Char>
void FillTextCalls(const NvtxExportTableCallbacks& callbacks) {
  constexpr unsigned kWide = std::is_same_v<Char, wchar_t> ? 1 : 0;
  using String = const Char*;

  FunctionTable core(callbacks, NVTX_CB_MODULE_CORE);
  core.Set(NVTX_CBID_CORE_MarkA + kWide, [](String name) {
    if (Recording()) Mark(Text(name).View());
  });
  core.Set(NVTX_CBID_CORE_RangeStartA + kWide, [](String name) {
    return Start(Text(gate.state == Gate::kShut ? nullptr : name).View());
  });
  core.Set(NVTX_CBID_CORE_NameCategoryA + kWide, [](uint32_t category, String name) {
    NameCategory(nullptr, category, Text(name).View());
  });
  core.Set(NVTX_CBID_CORE_NameOsThreadA + kWide,
           [](uint32_t tid, String name) { NameThread(tid, Text(name).View()); });

  FunctionTable domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.Set(NVTX_CBID_CORE2_DomainCreateA + kWide, [](String name) {
    const Domain domain = CreateDomain(Text(name).View());
    if (IsNccl(domain)) nccl::OfferPlugin(name);
    return domain;
  });
  domains.Set(NVTX_CBID_CORE2_DomainRegisterStringA + kWide,
              [](Domain, String text) { return RegisterString(Text(text).View()); });
  domains.Set(NVTX_CBID_CORE2_DomainNameCategoryA + kWide,
              [](Domain domain, uint32_t category, String name) {
                NameCategory(domain, category, Text(name).View());
              });

  const auto name_device = [](int device, String name) { NameDevice(device, Text(name).View()); };
  const auto name_stream = [](void* stream, String name) { NameStream(stream, Text(name).View()); };
  FunctionTable driver(callbacks, NVTX_CB_MODULE_CUDA);
  driver.Set(NVTX_CBID_CUDA_NameCuDeviceA + kWide, name_device);
  driver.Set(NVTX_CBID_CUDA_NameCuStreamA + kWide, name_stream);
  FunctionTable runtime(callbacks, NVTX_CB_MODULE_CUDART);
  runtime.Set(NVTX_CBID_CUDART_NameCudaDeviceA + kWide, name_device);
  runtime.Set(NVTX_CBID_CUDART_NameCudaStreamA + kWide, name_stream);
}

int PushInDomain(Domain domain, EventAttributes given) {
  const int level = PushEx(domain, given);
  if (IsNccl(domain)) PassPushToNccl(given);
  return level;
}

int PopInDomain(Domain domain) {
  if (IsNccl(domain)) nccl::OnPop();
  return Pop(domain);
}

void FillTables(const NvtxExportTableCallbacks& callbacks) {
  FillTextCalls<char>(callbacks);
  FillTextCalls<wchar_t>(callbacks);

  FunctionTable core(callbacks, NVTX_CB_MODULE_CORE);
  core.Set(NVTX_CBID_CORE_RangePushA, PushA);
  core.Set(NVTX_CBID_CORE_RangePushW, PushW);
  core.Set(NVTX_CBID_CORE_RangePop, PopDefault);
  core.Set(NVTX_CBID_CORE_RangeEnd, End);
  core.Set(NVTX_CBID_CORE_RangePushEx,
           [](EventAttributes given) { return PushEx(nullptr, given); });
  core.Set(NVTX_CBID_CORE_RangeStartEx,
           [](EventAttributes given) { return StartEx(nullptr, given); });
  core.Set(NVTX_CBID_CORE_MarkEx, [](EventAttributes given) { MarkEx(nullptr, given); });

  FunctionTable domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.Set(NVTX_CBID_CORE2_DomainRangePushEx, PushInDomain);
  domains.Set(NVTX_CBID_CORE2_DomainRangePop, PopInDomain);
  domains.Set(NVTX_CBID_CORE2_DomainRangeStartEx, StartEx);
  domains.Set(NVTX_CBID_CORE2_DomainRangeEnd, [](Domain, nvtxRangeId_t id) { End(id); });
  domains.Set(NVTX_CBID_CORE2_DomainMarkEx, MarkEx);
  domains.Set(NVTX_CBID_CORE2_DomainResourceCreate,
              [](Domain, nvtxResourceAttributes_t* given) -> nvtxResourceHandle_t {
                NameResource(given);
                return nullptr;
              });
}

void StartSource() {
  const Settings& settings = ThePlan().settings;
  if (settings.capture == CaptureMode::kNvtx) trigger::name = settings.capture_range;
}

void ResetInChild() {
  ResetStringStoreInChild();
  ForgetHeldRangesInChild();
  trigger::pushed = {};
}

uint64_t RegisterSchema(Domain domain, const nvtxPayloadSchemaAttr_t* schema) {
  static constinit std::atomic<uint64_t> next_id{NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START};
  if (schema == nullptr) return 0;
  if (IsNccl(domain)) nccl::Payload::Register(*schema);
  const bool has_id = (schema->fieldMask & NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID) != 0;
  return has_id && schema->schemaId != 0 ? schema->schemaId : next_id++;
}

// Only NCCL's payloads are read. Other ranges are recorded all the same, since a program may begin
// one with a payload and end it without, or the reverse.
void FillPayloadSlots(const nvtxExtModuleSegment_t& segment) {
  using Payloads = const nvtxPayloadData_t*;
  static constexpr nvtxEventAttributes_t kUnnamed{.version = NVTX_VERSION,
                                                  .size = sizeof kUnnamed,
                                                  .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                                  .message = {.ascii = "[payload]"}};
  const auto set = [&](size_t id, auto function) {
    if (id < segment.slotCount) segment.functionSlots[id] = reinterpret_cast<intptr_t>(+function);
  };
  set(NVTX3EXT_CBID_nvtxPayloadSchemaRegister, RegisterSchema);
  set(NVTX3EXT_CBID_nvtxRangePushPayload,
      [](Domain domain, Payloads, size_t) { return PushInDomain(domain, &kUnnamed); });
  set(NVTX3EXT_CBID_nvtxRangePopPayload, [](Domain domain, Payloads payloads, size_t count) {
    if (IsNccl(domain) && payloads != nullptr)
      nccl::OnDescription(nccl::Payload({payloads, count}));
    return PopInDomain(domain);
  });
  set(NVTX3EXT_CBID_nvtxRangeStartPayload,
      [](Domain domain, Payloads, size_t) { return StartEx(domain, &kUnnamed); });
  set(NVTX3EXT_CBID_nvtxRangeEndPayload,
      [](Domain, nvtxRangeId_t id, Payloads, size_t) { End(id); });
}

}  // namespace
}  // namespace gpuprof::nvtx

constinit const gpuprof::SourceHooks gpuprof::kNvtxHooks{
    .start = nvtx::StartSource,
    .stop = [](format::Ending) { nvtx::AnnounceHeldRangesAtStop(); },
    .reset_in_child = nvtx::ResetInChild,
    .background_work = nvtx::AnnounceHeldRangesOnWriter,
    .thread_ends = nvtx::ForgetHeldPushes,
    .thread_emits = nvtx::RecordHeldPushes};

// Runs once for each library, possibly on several threads and before our constructor. NVTX calls
// made from here would wait for ever. Returns 0 to have NVTX do nothing.
GPROF_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  if (void* preloaded = gpuprof::FindInPreloadedCopy(__func__)) {
    return reinterpret_cast<decltype(&InitializeInjectionNvtx2)>(preloaded)(get_table);
  }
  gpuprof::EnsureStarted();
  if (!gpuprof::IsEnabled(gpuprof::Source::kNvtx)) return 0;
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr) return 0;
  if (const auto* version =
          static_cast<const NvtxExportTableVersionInfo*>(get_table(NVTX_ETID_VERSIONINFO))) {
    version->SetInjectionNvtxVersion(NVTX_VERSION);
  }
  gpuprof::nvtx::FillTables(*callbacks);
  return 1;
}

// As InitializeInjectionNvtx2, for each extension of NVTX that a library uses.
GPROF_EXPORT int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t* module) {
  // NCCL's version. The high byte is the major version.
  constexpr uint16_t kOldestPayloadVersion = 0x0103;
  if (void* preloaded = gpuprof::FindInPreloadedCopy(__func__)) {
    return reinterpret_cast<decltype(&InitializeInjectionNvtxExtension)>(preloaded)(module);
  }
  gpuprof::EnsureStarted();
  if (!gpuprof::IsEnabled(gpuprof::Source::kNvtx) ||
      module->moduleId != NVTX_EXT_PAYLOAD_MODULEID || module->compatId < kOldestPayloadVersion ||
      module->compatId >> 8 != NVTX_EXT_PAYLOAD_COMPATID >> 8 || module->segmentsCount == 0) {
    return 0;
  }
  gpuprof::nvtx::FillPayloadSlots(module->segments[0]);
  return 1;
}
