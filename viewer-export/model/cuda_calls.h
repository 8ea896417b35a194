// What CUDA's functions do, as far as their roles do not tell. Each test takes the runtime's name
// and the driver's, with any suffix.
#pragma once

#include <string_view>

#include "viewer-export/model/label.h"

namespace gpuprof::cuda {

inline bool NameHas(const Label& call, std::string_view part) {
  return call.name.View().find(part) != std::string_view::npos;
}

// Unlike cudaStreamWaitEvent, which makes only a stream wait.
inline bool BlocksHost(const Label& call) {
  return call.role == format::Role::kWait && NameHas(call, "Synchronize");
}
inline bool SynchronisesStream(const Label& call) { return NameHas(call, "StreamSynchronize"); }

// Of a copy, an allocation or a free.
inline bool IsAsynchronous(const Label& call) { return NameHas(call, "Async"); }

}  // namespace gpuprof::cuda
