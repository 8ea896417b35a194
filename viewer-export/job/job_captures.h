// The captures of a job, as `info` lists them and --capture chooses them.
#pragma once

#include <functional>
#include <vector>

#include "viewer-export/job/job.h"

namespace gpuprof {

// A stretch in which some process of a rank recorded.
struct RankCapture {
  uint64_t number;  // From 0. It stays the same when a flight recorder discards earlier ones.
  RunTime begin, end;
  uint64_t processes;
};

// In order. Processes that recorded all the time have none. The traces must have been surveyed.
std::vector<RankCapture> CapturesOfRank(Traces rank);

// Gives each rank the window of its own capture with that number. Throws Error if none has one.
void NarrowToCapture(Job& job, uint64_t number, const std::function<bool(Rank)>& is_selected);

}  // namespace gpuprof
