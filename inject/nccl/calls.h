// Follows NCCL through its NVTX ranges, and records the transfers that its calls ask for. These
// run whether or not recording is on, so that every rank counts alike. They take no lock
// and allocate nothing, unless a stream is being captured.
#pragma once

#include <string_view>

#include "inject/nccl/payload.h"

namespace gpuprof::nccl {

// After the push has been recorded.
void OnPush(std::string_view name, const nvtxEventAttributes_t& attributes);
void OnPop();
// A call that makes a communicator describes it as it returns.
void OnDescription(const Payload& payload);

}  // namespace gpuprof::nccl
