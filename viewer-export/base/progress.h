#pragma once

#include <atomic>
#include <cstdint>

namespace gpuprof {

// The bytes of traces that this process has worked through, for a progress bar. Any thread may add.
inline std::atomic<uint64_t> trace_bytes_done{0};

}  // namespace gpuprof
