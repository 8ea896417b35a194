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

// Visits some nodes at a time, with the index of their part. Another thread reads on meanwhile.
using VisitNodes = std::function<void(uint32_t part, std::span<const Node>)>;
void ForEachNode(const Graph& graph, const VisitNodes& visit);

}  // namespace gpuprof
