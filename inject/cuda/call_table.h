// What each CUDA call does, worked out from its name so that calls newer than our headers fit in.
#pragma once

#include <cupti.h>

#include <optional>
#include <string_view>

#include "collector/format/schema.h"

namespace gpuprof::cuda {

struct CallTraits {
  enum Effect : uint8_t {
    kNone,
    kBeginsCapture,
    kEndsCapture,
    kDestroysStream,
    kDestroysContext,  // Records that are not flushed by then are lost.
    kStartsProfiler,
    kStopsProfiler,
    kAwaitsContext,
    kAwaitsStream,
  };

  bool traced = false;  // It exists, and is not one of the chatty getters.
  format::Role role = format::Role::kOther;
  Effect effect = kNone;
  bool per_thread_stream = false;  // The null stream means the thread's own.
  bool returns_status = false;
};

// `name` is as CUPTI gives it, with suffixes.
CallTraits ClassifyCall(std::string_view name);

// Without any _vN, _ptsz and _ptds.
std::string_view PlainCallName(std::string_view name);

// The stream that a call was given, for the common launches and copies.
std::optional<CUstream> StreamOfCall(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                     const void* parameters);

}  // namespace gpuprof::cuda
