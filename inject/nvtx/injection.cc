#include "inject/nvtx/injection.h"

#include "inject/hook.h"
#include "inject/nvtx/held_ranges.h"
#include "inject/nvtx/ranges.h"
#include "inject/nvtx/trigger.h"
#include "inject/process/session.h"

namespace gpuprof::nvtx {
namespace {

using Domain = nvtxDomainHandle_t;
using EventAttributes = const nvtxEventAttributes_t*;

constinit bool enabled = false;

class Table {
 public:
  Table(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &slots_, &size_) == 0) size_ = 0;
  }

  // Older versions of NVTX have fewer slots. Those that we leave do nothing.
  template <typename Function>
  void Set(unsigned id, Function function) {
    if (id >= size_ || slots_[id] == nullptr) return;
    *slots_[id] = reinterpret_cast<NvtxFunctionPointer>(+function);
  }

 private:
  NvtxFunctionTable slots_ = nullptr;
  unsigned size_ = 0;
};

// Every call with a string comes twice, and the wide one has the next id.
template <typename Char>
void FillTextCalls(const NvtxExportTableCallbacks& callbacks) {
  constexpr unsigned kWide = std::is_same_v<Char, wchar_t> ? 1 : 0;
  using String = const Char*;

  Table core(callbacks, NVTX_CB_MODULE_CORE);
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

  Table domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.Set(NVTX_CBID_CORE2_DomainCreateA + kWide,
              [](String name) { return CreateDomain(Text(name).View()); });
  domains.Set(NVTX_CBID_CORE2_DomainRegisterStringA + kWide,
              [](Domain, String text) { return RegisterString(Text(text).View()); });
  domains.Set(NVTX_CBID_CORE2_DomainNameCategoryA + kWide,
              [](Domain domain, uint32_t category, String name) {
                NameCategory(domain, category, Text(name).View());
              });

  const auto name_device = [](int device, String name) { NameDevice(device, Text(name).View()); };
  const auto name_stream = [](void* stream, String name) { NameStream(stream, Text(name).View()); };
  Table driver(callbacks, NVTX_CB_MODULE_CUDA);
  driver.Set(NVTX_CBID_CUDA_NameCuDeviceA + kWide, name_device);
  driver.Set(NVTX_CBID_CUDA_NameCuStreamA + kWide, name_stream);
  Table runtime(callbacks, NVTX_CB_MODULE_CUDART);
  runtime.Set(NVTX_CBID_CUDART_NameCudaDeviceA + kWide, name_device);
  runtime.Set(NVTX_CBID_CUDART_NameCudaStreamA + kWide, name_stream);
}

void FillTables(const NvtxExportTableCallbacks& callbacks) {
  FillTextCalls<char>(callbacks);
  FillTextCalls<wchar_t>(callbacks);

  Table core(callbacks, NVTX_CB_MODULE_CORE);
  core.Set(NVTX_CBID_CORE_RangePushA, PushA);
  core.Set(NVTX_CBID_CORE_RangePushW, PushW);
  core.Set(NVTX_CBID_CORE_RangePop, PopDefault);
  core.Set(NVTX_CBID_CORE_RangeEnd, End);
  core.Set(NVTX_CBID_CORE_RangePushEx,
           [](EventAttributes given) { return PushEx(nullptr, given); });
  core.Set(NVTX_CBID_CORE_RangeStartEx,
           [](EventAttributes given) { return StartEx(nullptr, given); });
  core.Set(NVTX_CBID_CORE_MarkEx, [](EventAttributes given) { MarkEx(nullptr, given); });

  Table domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.Set(NVTX_CBID_CORE2_DomainRangePushEx, PushEx);
  domains.Set(NVTX_CBID_CORE2_DomainRangePop, Pop);
  domains.Set(NVTX_CBID_CORE2_DomainRangeStartEx, StartEx);
  domains.Set(NVTX_CBID_CORE2_DomainRangeEnd, [](Domain, nvtxRangeId_t id) { End(id); });
  domains.Set(NVTX_CBID_CORE2_DomainMarkEx, MarkEx);
  domains.Set(NVTX_CBID_CORE2_DomainResourceCreate,
              [](Domain, nvtxResourceAttributes_t* given) -> nvtxResourceHandle_t {
                NameResource(given);
                return nullptr;
              });
}

void StartSource(bool is_enabled) {
  enabled = is_enabled;
  const Settings& settings = ThePlan().settings;
  if (settings.capture == CaptureMode::kNvtx) trigger::name = settings.capture_range;
}

void ResetInChild() {
  ResetStringStoreInChild();
  ForgetHeldRangesInChild();
  trigger::pushed = {};
}

}  // namespace
}  // namespace gpuprof::nvtx

constinit const gpuprof::SourceHooks gpuprof::kNvtxHooks{
    .start = nvtx::StartSource,
    .stop = [](format::Ending) { nvtx::AnnounceHeldRangesAtStop(); },
    .reset_in_child = nvtx::ResetInChild,
    .chores = nvtx::AnnounceHeldRangesOnWriter,
    .thread_ends = nvtx::ForgetHeldPushes,
    .thread_emits = nvtx::RecordHeldPushes};

// Runs once for each library, possibly on several threads and before our constructor. NVTX calls
// made from here would wait for ever. Returns 0 to have NVTX do nothing.
GPROF_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  gpuprof::EnsureStarted();
  if (!gpuprof::nvtx::enabled) return 0;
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
