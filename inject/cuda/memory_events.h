// Records the allocation and release of CUDA's memory. For the program's threads, inside CUPTI's
// callbacks.
#pragma once

#include "inject/cuda/cupti_library.h"
#include "inject/cuda/memory_calls.h"

namespace gpuprof::cuda {

// `context` is the calling thread's, or null.
void RecordMemoryEffect(const Cupti& cupti, CUcontext context, const MemoryEffect& effect);

// The end of a context frees its memory. It needs CUPTI's resource callback, since no call tells
// whether a release of a primary context was the last.
void RecordContextEnd(const Cupti& cupti, CUcontext context);

}  // namespace gpuprof::cuda
