#pragma once

#include <functional>
#include <vector>

#include "tools/gpuprof/commands.h"
#include "viewer-export/job/runs.h"
#include "viewer-export/join/trace_reader.h"

namespace gpuprof {

// The traces that the paths, --run and --rank select, and how to read them. It is the same in all
// members of a team, but each may read only its OwnShare of the traces, or with --merge the leader
// all of them.
struct Input {
  enum class Default { kNewestRun, kAllRuns };

  // What is worked out from all of a run's ranks, whichever are selected. Each is a further pass.
  enum class Across { kNothing, kClocks, kClocksAndCalls };

  // Whether to find out which processes use the same GPU.
  enum class Gpus { kUnneeded, kCompared };

  Input(const Arguments& arguments, Default without_run, Across across = Across::kNothing,
        Gpus gpus = Gpus::kUnneeded);
  // `without_run` gets the runs, oldest first, and removes those that are not to be read.
  Input(const Arguments& arguments, const std::function<void(std::vector<Run>&)>& without_run,
        Across across = Across::kClocks, Gpus gpus = Gpus::kUnneeded);

  Symbolizer symbolizer;
  ReadOptions reading;
  std::vector<Run> runs;  // Not empty, and nor is any of them.
  Notes notes;
};

SymbolPaths SymbolPathsOf(const Arguments& arguments);

}  // namespace gpuprof
