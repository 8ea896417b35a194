// The `cuda` source. The driver loads us by CUDA_INJECTION64_PATH as it starts. Until then, and in
// a program without CUDA, nothing is traced.
//
// CUPTI reports in two ways, which the reader joins by correlation id:
// - It calls back on the program's thread at each call's entry and exit (api_calls.h).
// - It fills our buffers (buffer_pool.h) with activity records of GPU operations. One thread of
//   ours makes it give them back (flusher.h), and another reads them (buffer_reader.h,
//   gpu_records.h).
#pragma once

#include <cstdint>
#include <optional>

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kCudaHooks;

// The id that GPU records have for a stream handle, while CUDA is traced.
std::optional<uint32_t> CudaStreamId(void* stream);

// The program is about to call `function`, in some copy of CUPTI, as a client of its own. Saves our
// records and gives CUPTI up for good, within a few seconds. For any thread, at any time.
void YieldCupti(const char* name, const void* function);

}  // namespace gpuprof
