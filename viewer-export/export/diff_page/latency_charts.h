#pragma once

#include "viewer-export/base/output.h"
#include "viewer-export/reports/diff/latencies.h"

namespace gpuprof {

// Two <figure>s with SVG: duration by percentile, and over the course of each run. The lines have
// the classes "before" and "after". Both runs must have instances.
void WriteLatencyCharts(const Latencies& before, const Latencies& after, Output& output);

}  // namespace gpuprof
