// The way from the events of an input to joined ones.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "viewer-export/base/notes.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/model/event_source.h"
#include "viewer-export/symbols/communication_kernels.h"
#include "viewer-export/symbols/stack_names.h"
#include "viewer-export/symbols/symbolizer.h"

namespace gpuprof {

struct ReadOptions {
  Window window;
  StackOptions stacks;
  std::shared_ptr<Symbolizer> symbolizer = std::make_shared<Symbolizer>();
  bool communication_only = false;  // Other events and the notes may be incomplete, for speed.
  bool host_only = false;           // Likewise without the GPU's work and CUDA's allocations.
  KernelPatterns comm_kernels{};
  // Ranks reach a step at different times. These windows lie within `window`, and replace it.
  std::map<Rank, Window> rank_windows{};

  Window WindowOf(Rank rank) const {
    const auto own = rank_windows.find(rank);
    return own != rank_windows.end() ? own->second : window;
  }
};

struct TraceTotals {
  uint64_t events = 0;  // Ranges, marks, calls, GPU operations and samples in the window.
  TraceLosses losses;
  Survey::Gpus gpus;
};

// Reads a trace once, and notes whatever it lacks. Damage is not an error.
// Memory grows with distinct names and stacks, not with events. Traces may be read in parallel.
TraceTotals ReadTrace(const Trace& trace, const ReadOptions& options, EventHandler& output,
                      Notes& notes);

}  // namespace gpuprof
