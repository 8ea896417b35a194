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

  using Parts = std::vector<const GraphPart*>;

  // One way to cut the work into phases, and the mean work of each.
  class Division {
   public:
    Division() = default;
    // Each of the parts has `ends` calls that end a phase.
    Division(Phases phases, uint64_t ends, const Parts& parts);

    Phase ReadPhase(Tape<WorkBetween>::Reader& reader) const;
    double Mean(uint64_t phase) const { return means_[phase]; }
    // How much work would go from one part to another.
    double Moved(const Parts& parts) const;

   private:
    static constexpr uint64_t kMostPhases = 1 << 20;

    Phases phases_ = Phases::kOne;
    uint64_t ends_in_phase_ = 1;  // More in a very long run, to keep to kMostPhases.
    std::vector<double> means_;
  };

  Division division_;
  std::vector<std::optional<Process>> processes_;  // By part.
};

}  // namespace gpuprof
