#include "inject/cuda/stream_ids.h"

#include "collector/base/system.h"

namespace gpuprof::cuda {
namespace {

struct KnownStream {
  CUcontext context;
  CUstream stream;
  uint32_t generation, id;
};

struct KnownStreams {
  KnownStream entries[6];
  unsigned next;
};
GPROF_THREAD_LOCAL KnownStreams known_streams{};

}  // namespace

std::optional<uint32_t> StreamIds::Of(CUcontext context, CUstream stream) {
  const uint32_t generation = generation_.load(std::memory_order_relaxed);
  for (const KnownStream& known : known_streams.entries) {
    if (known.stream == stream && known.context == context && known.generation == generation) {
      return known.id;
    }
  }
  // Only the default streams need a context, and the thread's last one may not be a named stream's.
  const bool is_default = stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  if (is_default && context == nullptr) return std::nullopt;
  const ErrnoGuard errno_guard;
  uint32_t id = 0;
  if (cupti_.GetStreamIdEx(is_default ? context : nullptr, is_default ? nullptr : stream,
                           stream == CU_STREAM_PER_THREAD ? 1 : 0, &id) != CUPTI_SUCCESS) {
    return std::nullopt;
  }
  known_streams.entries[known_streams.next++ % std::size(known_streams.entries)] = {context, stream,
                                                                                    generation, id};
  return id;
}

}  // namespace gpuprof::cuda
