// Finds the stream and the event among a CUDA call's parameters.
#pragma once

#include <cupti.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "inject/cuda/call_table.h"

namespace gpuprof::cuda {

class CallParameters {
 public:
  CallParameters() = default;
  // `name` is as CUPTI gives it.
  CallParameters(CUpti_CallbackDomain domain, CUpti_CallbackId id, std::string_view name,
                 const CallTraits& traits);

  // Each returns nothing if the call has no such parameter, or we do not know where it is.
  std::optional<CUstream> Stream(const void* parameters) const {
    if (parameters == nullptr || stream_ == kAbsent) return std::nullopt;
    if (stream_ >= 0) return HandleAt<CUstream>(parameters, stream_);
    if (stream_ == kDefaultStream) return CUstream{};
    const auto* config = HandleAt<const void*>(parameters, kFirst);
    if (config == nullptr) return std::nullopt;
    return stream_ == kInRuntimeConfig ? static_cast<const cudaLaunchConfig_t*>(config)->stream
                                       : static_cast<const CUlaunchConfig*>(config)->hStream;
  }
  std::optional<CUevent> Event(const void* parameters) const {
    if (parameters == nullptr || event_ == kAbsent) return std::nullopt;
    return HandleAt<CUevent>(parameters, event_);
  }

  // For calls whose parameters begin with handles or pointers. Null without parameters.
  template <typename Pointer>
  static Pointer At(const void* parameters, size_t index) {
    return parameters != nullptr ? static_cast<const Pointer*>(parameters)[index] : nullptr;
  }

 private:
  // Where a parameter is. Values from 0 up are offsets in bytes.
  enum : int16_t { kAbsent = -1, kDefaultStream = -2, kInRuntimeConfig = -3, kInDriverConfig = -4 };

  static constexpr int16_t kFirst = 0, kSecond = sizeof(void*);

  template <typename Handle>
  static Handle HandleAt(const void* parameters, int16_t offset) {
    return *reinterpret_cast<const Handle*>(static_cast<const char*>(parameters) + offset);
  }
  static int16_t PlaceInRuntimeCall(CUpti_CallbackId id);
  static int16_t PlaceInDriverCall(CUpti_CallbackId id);

  int16_t stream_ = kAbsent, event_ = kAbsent;
};

}  // namespace gpuprof::cuda
