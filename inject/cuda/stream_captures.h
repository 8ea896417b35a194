// Knows which streams are being captured into a graph. Their launches run nothing, and their events
// order nodes rather than work. A stream capture spreads to each stream that waits for one of its
// events. For any thread, with explicit streams. It takes a lock only while a stream capture is
// open.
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
  // Each returns whether the call is part of a stream capture.
  bool Record(CUstream stream, CUevent event);
  bool Wait(CUstream stream, CUevent event);

  // Call this also if the CUDA call failed, which ends the stream capture all the same.
  void End(CUstream stream);

  // Whether `stream` is in a stream capture. An unknown stream is taken to be, if any stream is.
  bool Holds(std::optional<CUstream> stream) {
    return AnyStreamCaptureIsOpen() && (!stream || HoldsKnown(*stream));
  }

 private:
  bool HoldsKnown(CUstream stream);

  std::mutex mutex_;
  std::unordered_set<const void*> origins_;  // The streams on which stream captures began.
  // The origin of each stream and event that is part of a stream capture.
  std::unordered_map<const void*, const void*> streams_, events_;
};

}  // namespace gpuprof::cuda
