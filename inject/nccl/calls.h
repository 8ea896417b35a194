// Follows NCCL through its NVTX ranges, which inject/nvtx passes here, and records the transfers
// that its calls ask for. These functions run whether or not recording is on, so that every rank
// counts alike. Once the thread has a channel they take no lock and allocate nothing, except during
// a stream capture.
#pragma once

#include <string_view>

#include "inject/nccl/payload.h"

namespace gpuprof::nccl {

// Call this after the push has been recorded.
void OnPush(std::string_view name, const nvtxEventAttributes_t& attributes);
void OnPop();
// A call that makes a communicator describes it as it returns.
void OnDescription(const Payload& payload);

}  // namespace gpuprof::nccl
