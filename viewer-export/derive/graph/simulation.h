// The one pass over the dependency graph, from which the critical path and all predictions come.
//
// It takes the nodes in the order of their recorded times. For each scenario it carries the time at
// which each lane would have reached its latest node, and each open post. A stretch begins when its
// lane and all that it awaits are ready, and takes its cost times the scenario's factor.
#pragma once

#include <span>
#include <vector>

#include "viewer-export/derive/graph/graph.h"
#include "viewer-export/derive/graph/scenario.h"

namespace gpuprof {

// A stretch as it was recorded, without the wait that it began with.
struct Leg {
  CommonTime start, end;
  LaneId lane;
  CostId cost;
  LaneId awaited;  // That it was waiting for until `start`, if any.
  CostId holder;   // What the thread that held it up was doing, for Node::Op::kHeldBy.
  bool is_inferred;
};

// The lane whose end is that of the job. A launcher only outlives the ranks that it started.
LaneId LastLane(const Graph& graph);

// All legs. Each comes after those of its lane that end earlier, and after the one that it awaited.
Tape<Leg> RecordedLegs(const Graph& graph);

// How long the run would take in each scenario.
std::vector<int64_t> Predict(const Graph& graph, std::span<const Scenario> scenarios);

}  // namespace gpuprof
