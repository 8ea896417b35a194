// The order in which a pass takes the nodes of all processes.
//
// A pass cannot tell it from the order of time. Only the nodes that concern other processes are
// merged by time, since most do not, and a turn to another process costs more than a node does. The
// rest wait until their own process has its next turn, or until another one looks at its lanes.
#pragma once

#include <functional>
#include <span>

#include "viewer-export/derive/graph/graph.h"

namespace gpuprof {

// The next nodes. Their costs are the graph's, and their lanes are LaneIds.
using VisitNodes = std::function<void(std::span<const Node>)>;
// Another thread reads on meanwhile.
void ForEachNode(const Graph& graph, const VisitNodes& visit);

}  // namespace gpuprof
