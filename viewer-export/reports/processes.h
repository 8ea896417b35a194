#pragma once

#include <span>

#include "viewer-export/job/job.h"
#include "viewer-export/reports/common/table.h"

namespace gpuprof {

// The table of `gpuprof info`: a row for each process of each run, in order.
Table ListProcesses(std::span<const Job> jobs, Notes& notes);

// A row for each capture of each run that reaches into the job's window.
Table ListCaptures(std::span<const Job> jobs);

}  // namespace gpuprof
