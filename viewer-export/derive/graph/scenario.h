// Changes to a program, as `gpuprof whatif` takes them. See docs/reference/predictions.md.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "viewer-export/base/rank.h"
#include "viewer-export/derive/graph/cost.h"

namespace gpuprof {

inline constexpr std::string_view kCalls = " > ";

// Whether `typed` is the cost's site, its file and line, its function, its call, or a range or
// operator around it. Callers may come before a file and line: "a.py:3 > b.py:7".
bool IsAt(const Cost& cost, std::string_view typed);

// A kind of `path` or a state of `wall`. Such a name stands for nothing else.
bool IsReservedName(std::string_view name);

struct Scale {
  std::string name;
  std::string site;  // Everywhere if it is empty.
  double factor = 0;

  // `target` is its bit among the graph's targets, or 0. Without GPU work, "kernel" is the state.
  bool Matches(const Cost& cost, uint64_t target, bool has_gpu_work) const;
};

// What a scenario makes of a cost.
struct Effect {
  bool operator==(const Effect&) const = default;

  double own = 1;
  double while_working = 1;  // In place of `own`, within Graph::Working.
  double wait = 1;           // For the part of a stretch that follows from its edges.
  double of_pool = 1;        // For what a library's threads do while a thread waits at this cost.
  bool is_named = false;     // By a scale, even one with the factor 1.
};

struct Scenario {
  std::vector<Scale> scales;  // The graph's targets, if it has any, are their names.
  std::vector<std::string> no_sync;
  std::optional<std::set<Rank>> ranks;
  bool balance = false, ideal_host = false, ideal_network = false;
  bool keeps_start_up = false;  // And shutdown.

  bool AppliesTo(Rank rank) const { return !ranks || ranks->contains(rank); }
  Effect On(const Cost& cost, bool has_gpu_work) const;
  // The options that give it, for a shell.
  std::string Options() const;
};

bool WaitsForGpu(const Cost& cost);
// It is a wait that moves no data: for the GPU, or at a barrier of ranks.
bool Synchronises(const Cost& cost);
// It is such a wait at that site, or a blocking send that is named, as by "MPI_Send@a.c:7". A line
// may hold both, and they have different remedies.
bool IsSkippedBy(const Cost& cost, std::string_view no_sync);

}  // namespace gpuprof
