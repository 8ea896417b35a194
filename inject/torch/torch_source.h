// The `torch`, `shapes` and `memory` sources. They attach when Python has loaded PyTorch.
#pragma once

#include "inject/process/sources.h"

namespace gpuprof {

extern const SourceHooks kTorchHooks;

}  // namespace gpuprof
