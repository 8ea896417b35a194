// By how much each process's work would change if all took the mean of their times.
//
// The work is compared in *phases*. If all ranks receive equally often, each call that receives
// ends one. If they also make as many calls, each call does, unless that matches their work far
// worse, as in a ring where one sends first and the others receive first. Otherwise each collective
// that synchronises ends a phase, and failing that the run is a single one.
#pragma once

#include <optional>
#include <vector>

#include "viewer-export/derive/graph/graph.h"

namespace gpuprof {

class Balance {
 public:
  // Only the parts that are `included` share their work.
  Balance(const Graph& graph, const std::vector<bool>& included);

  // The change to all of the part's work that began before `time`, which must never go back. It
  // counts from the work's start, so that all that the process does meanwhile moves with it.
  double ChangeBefore(uint32_t part, CommonTime time);

 private:
  enum class Phases : uint8_t { kByCall, kByReceipt, kByCollective, kOne };
  struct Phase {
    uint64_t calls = 0;
    int64_t work = 0;
  };
  struct Process {
    Tape<WorkBetween>::Reader next, ahead;
    Phase phase{};
    uint64_t calls_left = 0, phases = 0;
    double change = 0;
  };

  // Finds the means, and returns how much work they would move.
  double Divide(Phases phases, uint64_t ends);
  Phase ReadPhase(Tape<WorkBetween>::Reader& reader) const;

  Phases phases_ = Phases::kOne;
  uint64_t ends_in_phase_ = 1;  // More in a very long run, to bound the next.
  std::vector<const GraphPart*> sharing_;
  std::vector<double> means_;
  std::vector<std::optional<Process>> processes_;  // By part.
};

}  // namespace gpuprof
