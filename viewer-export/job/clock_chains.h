// Aligns clocks through any chain of links.
//
// The links bound each clock, but where one rank is always late, the bounds are as far apart as its
// peers wait. What places a clock between them is that a call that waited returns as soon as its
// last peer has come. So the clock of a node that waits is put as early as its links allow,
// beginning from the node that waits least.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "viewer-export/job/clock_links.h"

namespace gpuprof {

struct ClockNode {
  RunTime first = RunTime::kMax, last = RunTime::kMin;  // The times of its traces.
  bool is_steered = false;                              // As for ClockBounds::Fit.
};

struct ChainedClock {
  std::optional<ClockFit> fit;  // To the clock of node 0. Empty if the node has no link.
  bool reaches_first = false;   // Or else its chains are related to node 0 by the wall clock.
  uint32_t group = 0;           // These two as in RankClocks.
  uint64_t doubt = 0;
};

std::vector<ChainedClock> AlignChains(std::span<const ClockNode> nodes, const ClockLinks& links);

}  // namespace gpuprof
