// One of CUPTI's callbacks for a runtime or driver call, with what we know of that function.
#pragma once

#include "collector/channel/event.h"
#include "inject/cuda/call_parameters.h"
#include "inject/cuda/call_table.h"
#include "inject/cuda/stream_ids.h"

namespace gpuprof::cuda {

inline format::Api ApiOf(CUpti_CallbackDomain domain) {
  return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? format::Api::kCudaRuntime
                                               : format::Api::kCudaDriver;
}

// Runs work that allocates, since no exception may cross a callback.
void WithoutThrowing(auto work) {
  const ErrnoGuard errno_guard;
  try {
    work();
  } catch (const std::bad_alloc&) {
    Notice({"some CUDA graphs were not followed: out of memory"});
  }
}

// One entry to or exit from a call.
struct ApiCallback {
  CUpti_CallbackDomain domain;
  CUpti_CallbackId id;
  const CUpti_CallbackData& data;
  const CallTraits& traits;
  const CallParameters& parameters;

  std::optional<CUstream> Stream() const {
    const std::optional<CUstream> given = parameters.Stream(data.functionParams);
    if (!given) return std::nullopt;
    return ExplicitStream(*given, traits.per_thread_stream);
  }
  std::optional<CUevent> CudaEvent() const { return parameters.Event(data.functionParams); }
  template <typename Pointer>
  Pointer Parameter(size_t index) const {
    return CallParameters::At<Pointer>(data.functionParams, index);
  }

  // Valid only at the call's exit. The runtime and the driver share the error codes that matter
  // here.
  uint32_t Result() const {
    const bool has_status = data.functionReturnValue != nullptr && traits.returns_status;
    return has_status ? *static_cast<const uint32_t*>(data.functionReturnValue) : 0;
  }

  void Describe(PendingEvent& begin, uint64_t correlation, format::Role role) const {
    if (data.functionName != nullptr) begin.SetName(PlainCallName(data.functionName));
    if (correlation != 0) begin.Set(Field::kId, correlation);
    begin.attributes.AddNumber(LabelTag::kApi, ApiOf(domain));
    if (role != format::Role::kOther) begin.attributes.AddNumber(LabelTag::kRole, role);
  }
};

}  // namespace gpuprof::cuda
