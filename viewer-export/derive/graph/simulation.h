// The one pass over the dependency graph, from which the critical path and all predictions come.
//
// It takes the nodes in the order of their recorded times. For each scenario it carries the time at
// which each lane would have reached its latest node, and each open post. A stretch begins when its
// lane and all that it awaits are ready, and takes its cost times the scenario's factor.
#pragma once

#include <span>
#include <vector>

#include "viewer-export/derive/graph/graph.h"
#include "viewer-export/derive/graph/leg_log.h"
#include "viewer-export/derive/graph/scenario.h"

namespace gpuprof {

// The job ends with its last rank. A launcher that outlives that adds the time by which it does,
// whether or not it was seen to wait.
struct JobEnd {
  CommonTime time = CommonTime::kMin;
  LaneId lane = kNoLane, launcher = kNoLane;
};
JobEnd EndOf(const Graph& graph);

// The legs that lead up to the end of each lane, and some others. Each comes after those of its
// lane that end earlier, and after the one that it awaited.
Tape<Leg> RecordedLegs(const Graph& graph);

// By how much the run would be shorter in each scenario.
std::vector<int64_t> PredictSavings(const Graph& graph, std::span<const Scenario> scenarios);

}  // namespace gpuprof
