#pragma once

#include <span>
#include <string>
#include <vector>

#include "viewer-export/base/notes.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

// The processes of one job.
struct Run {
  std::string id;  // Printable, and the same each time the same files are read.
  uint32_t world_size = 0;
  std::vector<TraceFile> traces;  // By rank, then by start, with `to_run_time` set.
};

// Oldest first.
std::vector<Run> GroupIntoRuns(std::vector<TraceFile> traces);

// Splits traces that are in the order of a run's.
std::vector<std::span<const TraceFile>> SplitByRank(std::span<const TraceFile> traces);

// "Run 4f1c: app, ranks 0-3, 5 processes, 1.250 s", for some or all of its traces.
std::string DescribeTraces(const std::string& run_id, std::span<const TraceFile> traces);
// A line that recommends the `last` report, or nothing if every process ended cleanly.
std::string PointToLast(std::span<const TraceFile> traces);

// Notes the ranks of the job that have no trace.
void NoteMissingRanks(const Run& run, Notes& notes);

}  // namespace gpuprof
