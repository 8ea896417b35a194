// Follows what CUDA calls do to streams and events. It knows each stream's id and whether it is in
// a stream capture, and records the edges from which the reader works out what waited for what.
// For the program's threads, inside CUPTI's callbacks.
#pragma once

#include "inject/cuda/api_callback.h"
#include "inject/cuda/launch_log.h"
#include "inject/cuda/stream_captures.h"
#include "inject/cuda/stream_ids.h"

namespace gpuprof::cuda {

class StreamTracker {
 public:
  StreamTracker(const Cupti& cupti, LaunchLog& log)
      : cupti_(cupti), log_(log), stream_ids_(cupti) {}

  // For each call with an effect, recorded or not. `context` is the calling thread's, or null.
  void OnReturn(const ApiCallback& call, CUcontext context, bool is_recorded);

  // As StreamIds::Of and StreamCaptures::Holds.
  std::optional<uint32_t> IdOf(CUcontext context, CUstream stream) {
    return stream_ids_.Of(context, stream);
  }
  bool IsInStreamCapture(std::optional<CUstream> stream) { return stream_captures_.Holds(stream); }

 private:
  void RecordSync(Kind kind, const ApiCallback& call, CUcontext context);

  const Cupti& cupti_;
  LaunchLog& log_;
  StreamIds stream_ids_;
  StreamCaptures stream_captures_;
};

}  // namespace gpuprof::cuda
