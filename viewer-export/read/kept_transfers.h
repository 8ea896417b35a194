#pragma once

#include <cstdint>

#include "viewer-export/read/transfer.h"

namespace gpuprof {

// For an Observer that also wants what a flight recorder keeps of discarded calls. Those are
// outside the time that is kept, so they count in no total.
class KeptTransferObserver {
 public:
  virtual ~KeptTransferObserver() = default;

  // The transfer's label has its call's name.
  virtual void OnEarlierCollective(uint32_t tid, const Transfer& latest) = 0;
  virtual void OnEarlierRequests(const Transfer& transfer, uint64_t unfinished, int64_t time) = 0;
};

}  // namespace gpuprof
