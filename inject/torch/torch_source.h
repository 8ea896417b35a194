// The `torch`, `shapes` and `memory` sources. They attach when Python has loaded PyTorch.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kTorchHooks;

// The path of PyTorch's main library, or null if it is not loaded.
const char* FindTorch();

}  // namespace gpuprof
