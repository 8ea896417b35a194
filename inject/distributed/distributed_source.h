// The `distributed` source: ranks from torch.distributed, and the calls of its gloo backend. Those
// of its NCCL backend are left to inject/nccl, so that none counts twice.
#pragma once

#include "inject/session/source_hooks.h"

namespace gpuprof::distributed {

extern const SourceHooks kHooks;

// The program is about to look `symbol` up with dlsym. That is how Python starts an extension, so
// the source attaches here, once PyTorch's libraries are loaded and before any of them is used.
void BeforeLookup(const char* symbol);

}  // namespace gpuprof::distributed
