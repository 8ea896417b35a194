#include "inject/process/sources.h"

#include "inject/cuda/cuda_source.h"
#include "inject/nvtx/injection.h"
#include "inject/python/merged_stack.h"
#include "inject/sampler/sampler.h"

namespace gpuprof {

std::span<const SourceEntry> AllSources() {
  static constexpr SourceEntry kSources[] = {
      {Source::kCpu, kSamplerHooks},
      {Source::kNvtx, kNvtxHooks},
      {Source::kCuda, kCudaHooks},
      {Source::kPython, kPythonHooks},
  };
  return kSources;
}

}  // namespace gpuprof
