#pragma once

#include <functional>
#include <vector>

#include "tools/gpuprof/commands.h"
#include "viewer-export/read/runs.h"
#include "viewer-export/read/trace_reader.h"

namespace gpuprof {

// The traces that the paths, --run and --rank select, and how to read them.
struct Input {
  enum class Default { kNewestRun, kAllRuns };

  Input(const Arguments& arguments, Default without_run);
  // `without_run` gets the runs, oldest first, and removes those that are not to be read.
  Input(const Arguments& arguments, const std::function<void(std::vector<Run>&)>& without_run);

  Symbolizer symbolizer;
  ReadOptions reading;
  std::vector<Run> runs;  // Not empty, and nor is any of them.
  Notes notes;
};

SymbolPaths SymbolPathsOf(const Arguments& arguments);

}  // namespace gpuprof
