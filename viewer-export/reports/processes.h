#pragma once

#include <span>

#include "viewer-export/reports/common/table.h"
#include "viewer-export/job/runs.h"
#include "viewer-export/join/trace_reader.h"

namespace gpuprof {

// The table of `gpuprof info`: a row for each process of each run, in order.
Table ListProcesses(std::span<const Run> runs, const ReadOptions& reading, Notes& notes);

}  // namespace gpuprof
