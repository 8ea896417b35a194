// The `nvtx` source. Each library that uses NVTX loads us by NVTX_INJECTION64_PATH, and has us fill
// in its own tables of functions.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kNvtxHooks;

}  // namespace gpuprof
