#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/symbols/stack_names.h"
#include "viewer-export/symbols/symbolizer.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

struct ReadOptions {
  Symbolizer& symbolizer;
  Window window;
  StackOptions stacks;
  bool communication_only = false;  // Other events and the notes may be incomplete, for speed.
};

struct TraceTotals {
  uint64_t events = 0;  // Ranges, marks, calls, GPU operations and samples in the window.
  uint64_t dropped = 0;
  uint64_t damaged_bytes = 0;
};

// Reads a trace once, for all `observers`, and notes whatever it lacks. Damage is not an error.
// Memory grows with distinct names and stacks, not with events. Traces may be read in parallel.
TraceTotals ReadTrace(const TraceFile& file, const ReadOptions& options,
                      const std::vector<Observer*>& observers, Notes& notes);

}  // namespace gpuprof
