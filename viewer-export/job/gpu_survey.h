#pragma once

#include <cstdint>
#include <map>

#include "viewer-export/base/name.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

struct SeenGpu {
  Name id;         // As GpuId gives it.
  bool is_worked;  // The process ran something on it.
};

// The GPUs whose UUIDs a trace has, by the numbers that its process calls them. This looks only at
// the labels of each frame, and decodes no event.
std::map<uint32_t, SeenGpu> SurveyGpus(const TraceFile& trace);

}  // namespace gpuprof
