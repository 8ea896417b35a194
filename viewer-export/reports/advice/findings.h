// Findings whose savings are measured rather than predicted by the graph.
#pragma once

#include "viewer-export/derive/recompilations.h"
#include "viewer-export/derive/serving/slow_requests.h"
#include "viewer-export/reports/advice/losses.h"

namespace gpuprof::advice {

struct Finding {
  std::string_view rule;
  Name site;
  uint64_t cost, saving;
  std::string message;
};
using Findings = std::vector<Finding>;

inline constexpr std::string_view kRecompilationRemedy =
    "Pad the inputs to a few shapes and warm up with each, or make the changing size dynamic. "
    "TORCH_LOGS=recompiles and JAX_EXPLAIN_CACHE_MISSES=1 tell what changed.";

// Their savings are of the p99, and rare causes come before more of the usual work.
Findings FindSlowRequests(const serving::SlowRequests& slow);
Findings FindRecompilations(const Recompilations& recompilations, uint64_t floor);

}  // namespace gpuprof::advice
