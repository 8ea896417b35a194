// Turns stream handles into the ids that GPU records have. For any thread. Each thread caches the
// latest few, and asks CUPTI only for the others.
#pragma once

#include <atomic>
#include <optional>

#include "inject/cuda/cupti_library.h"

namespace gpuprof::cuda {

// The stream that a call's handle stands for. The null handle depends on how the caller was
// compiled.
inline CUstream ExplicitStream(CUstream stream, bool per_thread) {
  if (stream != nullptr) return stream;
  return per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

class StreamIds {
 public:
  explicit StreamIds(const Cupti& cupti) : cupti_(cupti) {}

  // `stream` is explicit. `context` is the calling thread's, or null if that is not known.
  std::optional<uint32_t> Of(CUcontext context, CUstream stream);
  // A handle may now come to mean another stream.
  void Forget() { ++generation_; }

 private:
  const Cupti& cupti_;
  std::atomic<uint32_t> generation_{1};
};

}  // namespace gpuprof::cuda
