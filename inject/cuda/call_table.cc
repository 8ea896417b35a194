#include "inject/cuda/call_table.h"

#include <algorithm>

namespace gpuprof::cuda {
namespace {

using format::Role;
using Names = std::initializer_list<std::string_view>;

bool IsAny(std::string_view name, Names names) {
  return std::ranges::find(names, name) != names.end();
}

bool StartsWithAny(std::string_view name, Names prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

std::string_view WithoutPrefix(std::string_view name) {
  for (std::string_view prefix : {"__cuda", "cuda", "cu64", "cu"}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

Role RoleOf(std::string_view verb) {
  if (verb.starts_with("LaunchHostFunc") || verb == "StreamAddCallback") return Role::kHostLaunch;
  if (verb.starts_with("Launch")) return Role::kLaunch;
  if (verb == "GraphLaunch") return Role::kGraphLaunch;
  if (verb.starts_with("Memcpy")) return Role::kCopy;
  if (verb.starts_with("Memset")) return Role::kSet;
  if (verb.ends_with("Synchronize") || verb.ends_with("WaitEvent") ||
      StartsWithAny(verb, {"StreamWaitValue", "WaitExternal"})) {
    return Role::kWait;
  }
  if (StartsWithAny(verb, {"Malloc", "MemAlloc", "HostAlloc", "HostRegister", "MemHostAlloc",
                           "MemHostRegister", "MemCreate", "ArrayCreate", "Array3DCreate",
                           "MipmappedArrayCreate"})) {
    return Role::kAllocate;
  }
  if (StartsWithAny(verb, {"Free", "MemFree", "HostUnregister", "MemHostUnregister", "MemRelease",
                           "ArrayDestroy", "MipmappedArrayDestroy"})) {
    return Role::kFree;
  }
  return Role::kOther;
}

CallTraits::Effect EffectOf(std::string_view verb) {
  if (verb.starts_with("StreamBeginCapture")) return CallTraits::kBeginsCapture;
  if (verb == "StreamEndCapture") return CallTraits::kEndsCapture;
  if (verb == "ProfilerStart") return CallTraits::kStartsProfiler;
  if (verb == "ProfilerStop") return CallTraits::kStopsProfiler;
  if (IsAny(verb, {"DeviceSynchronize", "CtxSynchronize"})) return CallTraits::kAwaitsContext;
  if (verb == "StreamSynchronize") return CallTraits::kAwaitsStream;
  if (verb == "StreamDestroy") return CallTraits::kDestroysStream;
  if (IsAny(verb, {"DeviceReset", "ThreadExit", "CtxDestroy", "GreenCtxDestroy",
                   "DevicePrimaryCtxReset", "DevicePrimaryCtxRelease"})) {
    return CallTraits::kDestroysContext;
  }
  return CallTraits::kNone;
}

template <typename Parameters>
const Parameters& As(const void* parameters) {
  return *static_cast<const Parameters*>(parameters);
}

// A call's _ptsz twin has the same parameters.
std::optional<CUstream> StreamOfRuntimeCall(CUpti_CallbackId id, const void* parameters) {
  switch (id) {
    case CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000:
    case CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_ptsz_v7000:
    case CUPTI_RUNTIME_TRACE_CBID_cudaLaunchCooperativeKernel_v9000:
    case CUPTI_RUNTIME_TRACE_CBID_cudaLaunchCooperativeKernel_ptsz_v9000:
      return As<cudaLaunchKernel_v7000_params>(parameters).stream;
    case CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060:
    case CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_ptsz_v11060:
      if (const auto* config = As<cudaLaunchKernelExC_v11060_params>(parameters).config) {
        return config->stream;
      }
      return std::nullopt;
    case CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000:
    case CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_ptsz_v10000:
      return As<cudaGraphLaunch_v10000_params>(parameters).stream;
    case CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_ptsz_v7000:
      return As<cudaMemcpyAsync_v3020_params>(parameters).stream;
    case CUPTI_RUNTIME_TRACE_CBID_cudaMemsetAsync_v3020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaMemsetAsync_ptsz_v7000:
      return As<cudaMemsetAsync_v3020_params>(parameters).stream;
    default:
      return std::nullopt;
  }
}

std::optional<CUstream> StreamOfDriverCall(CUpti_CallbackId id, const void* parameters) {
  switch (id) {
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel:
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz:
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel:
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz:
      return As<cuLaunchCooperativeKernel_params>(parameters).hStream;
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx:
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz:
      if (const auto* config = As<cuLaunchKernelEx_params>(parameters).config)
        return config->hStream;
      return std::nullopt;
    case CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch:
    case CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz:
      return As<cuGraphLaunch_params>(parameters).hStream;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::string_view PlainCallName(std::string_view name) {
  for (;;) {
    size_t digits = 0;
    while (digits < name.size() && name[name.size() - 1 - digits] >= '0' &&
           name[name.size() - 1 - digits] <= '9') {
      ++digits;
    }
    if (digits > 0 && name.substr(0, name.size() - digits).ends_with("_v")) {
      name.remove_suffix(digits + 2);
    } else if (name.ends_with("_ptsz") || name.ends_with("_ptds")) {
      name.remove_suffix(5);
    } else {
      return name;
    }
  }
}

CallTraits ClassifyCall(std::string_view name) {
  const std::string_view plain = PlainCallName(name);
  const std::string_view verb = WithoutPrefix(plain);
  // Frameworks make several of these for every launch, and they say nothing.
  const bool chatty =
      IsAny(plain, {"cudaGetDevice", "cudaSetDevice", "cudaGetLastError", "cuCtxGetCurrent",
                    "__cudaPushCallConfiguration", "__cudaPopCallConfiguration"});
  return {.traced = !chatty,
          .role = RoleOf(verb),
          .effect = EffectOf(verb),
          .per_thread_stream = name.find("_pt", plain.size()) != std::string_view::npos,
          .returns_status = !StartsWithAny(plain, {"__cudaRegister", "__cudaUnregister",
                                                   "cudaGetError", "cudaCreateChannelDesc"})};
}

std::optional<CUstream> StreamOfCall(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                     const void* parameters) {
  if (parameters == nullptr) return std::nullopt;
  return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? StreamOfRuntimeCall(id, parameters)
                                               : StreamOfDriverCall(id, parameters);
}

}  // namespace gpuprof::cuda
