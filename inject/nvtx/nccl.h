// Follows NCCL through its NVTX ranges, and records the transfers that its calls ask for. These
// run whether or not recording is on, so that every rank counts alike. Lock-free.
#pragma once

#include "inject/nvtx/nccl_payload.h"

namespace gpuprof::nvtx {

inline bool IsNccl(nvtxDomainHandle_t domain) {
  return domain != nullptr && NameOf(domain)->View() == "NCCL";
}

// After the push has been recorded.
void OnNcclPush(const nvtxEventAttributes_t* attributes);
// A call that makes a communicator describes it as it returns.
void OnNcclPop(const NcclPayload& payload);

}  // namespace gpuprof::nvtx
