// Knows which streams are being captured into a graph. Their launches run nothing, and their events
// order nodes rather than work. A capture spreads to each stream that waits for one of its events.
// For any thread, with explicit streams. It takes a lock only while a capture is open.
#pragma once

#include <cuda.h>

#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "inject/cuda/stream_capture_count.h"

namespace gpuprof::cuda {

class StreamCaptures {
 public:
  // These may throw std::bad_alloc.
  void Begin(CUstream stream);
  // Each returns whether the call is part of a capture.
  bool Record(CUstream stream, CUevent event);
  bool Wait(CUstream stream, CUevent event);

  // Also for a call that failed, which ends the capture all the same.
  void End(CUstream stream);

  // A stream that is not known may be any.
  bool Holds(std::optional<CUstream> stream) {
    return AnyStreamCaptureIsOpen() && (!stream || HoldsKnown(*stream));
  }

 private:
  bool HoldsKnown(CUstream stream);

  std::mutex mutex_;
  std::unordered_set<const void*> origins_;  // The streams on which captures began.
  // The origin of each stream and event that is part of a capture.
  std::unordered_map<const void*, const void*> streams_, events_;
};

}  // namespace gpuprof::cuda
