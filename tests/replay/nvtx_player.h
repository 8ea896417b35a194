// Makes a recorded process's ranges and marks happen, through the real NVTX headers.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include "tests/replay/recording.h"

namespace gpuprof::replay {

// One thread at a time may use it.
class NvtxPlayer {
 public:
  explicit NvtxPlayer(const Process& process);

  void NameThisThread(ThreadIndex thread) const;
  void Begin(size_t annotation);
  void End(size_t annotation);

 private:
  nvtxEventAttributes_t Attributes(const Annotation& annotation);

  const Process& process_;
  std::map<int64_t, nvtxDomainHandle_t> domains_;  // Null for the default domain.
  std::map<std::pair<int64_t, const char*>, nvtxStringHandle_t> strings_;
  std::vector<nvtxRangeId_t> range_ids_;
};

}  // namespace gpuprof::replay
