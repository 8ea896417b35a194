// Whether any stream is being captured into a graph. Events at such a time describe the graph's
// nodes, and so matter even between our own captures.
#pragma once

#include <atomic>
#include <cstddef>

namespace gpuprof::cuda {

inline constinit std::atomic<size_t> open_stream_captures{0};

inline bool AnyStreamCaptureIsOpen() {
  return open_stream_captures.load(std::memory_order_relaxed) != 0;
}

}  // namespace gpuprof::cuda
