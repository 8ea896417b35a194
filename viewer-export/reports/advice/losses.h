// The time on the critical path that advice starts from: all but start-up, shutdown, and what was
// not recorded.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "viewer-export/derive/graph/critical_path.h"
#include "viewer-export/derive/graph/scenario.h"
#include "viewer-export/derive/parallel_regions.h"
#include "viewer-export/derive/rank_times.h"

namespace gpuprof::advice {

struct Loss {
  const Cost& cost;
  const PathRow& row;
  // Outermost first, as many as tell it from the other uses of its line. Most lines have none.
  std::vector<Name> callers{};
  bool is_explained = false, is_set_aside = false;

  // It is a helper's time, for which a thread waited that has work of its own.
  bool IsAwaitedHelpers() const { return row.key.waiter != CostTable::kNotRecorded; }
};

// Losses that have something in common.
struct Group {
  Name key;
  uint64_t time = 0;
  std::vector<Loss*> members;

  // The one with the most time, among those of the site that has the most.
  const Loss& Heaviest() const;
  // The value of `key_of` that has the most time, with that time. Empty ones do not count.
  std::pair<Name, uint64_t> Largest(const std::function<Name(const Loss&)>& key_of) const;
  uint64_t TimeOf(const std::function<bool(const Loss&)>& test) const;
  // How often they began by waiting for another lane.
  uint64_t Waits() const;
  // Nine tenths of their time lie in at most so many of the path's excursions from the GPU.
  uint64_t Excursions() const;
  void Explain() const {
    for (Loss* loss : members) loss->is_explained = true;
  }
};

class Losses {
 public:
  using Test = std::function<bool(const Loss&)>;
  using KeyOf = std::function<Name(const Loss&)>;

  Losses(const Graph& graph, const CriticalPath& path, std::vector<RankRow> ranks,
         const ParallelRegions& regions, bool has_steps);

  const Graph& TheGraph() const { return graph_; }
  const Cost& CostOf(CostId id) const { return graph_.Costs()[id]; }
  const std::vector<RankRow>& Ranks() const { return ranks_; }
  const ParallelRegions& Regions() const { return regions_; }
  bool HasGpuWork() const { return has_gpu_work_; }
  bool HasSteps() const { return has_steps_; }
  // Whether it would shorten the start-up or the shutdown by more than a thousandth of the run.
  bool ChangesStartUp(const Scenario& scenario) const;
  // The least that a finding saves.
  uint64_t Floor() const { return floor_; }

  // The unexplained losses that pass the test. Groups come largest first.
  std::vector<Group> GroupBy(const Test& test, const KeyOf& key_of);
  Group All(const Test& test);
  // The leading threads' line that has most of the group's time, in itself or by waiting for it.
  Name LeadingSite(const Group& group) const;
  // Of the calls and operations that pass the test, on the path or not.
  CostTable::Uses UsesOf(const std::function<bool(const Cost&)>& test) const;
  // Likewise of the calls to other ranks whose names pass it, by site and name.
  std::map<std::pair<Name, Name>, CostTable::Uses> CallsTo(bool (*test)(Name call)) const;

  // Takes a group of the host's from later rules. `scales` name its time, with any factor.
  void Explain(const Group& group, const std::vector<Scale>& scales);
  // All those, with the factor 1. A scenario that removes the rest of the host's begins with them.
  const std::vector<Scale>& Explained() const { return explained_; }
  std::set<Name> too_small;  // The places of proposals that saved too little.

  // Takes losses away from all rules for good. `kept` is what a scenario must then leave as it is.
  void SetAside(const Test& test, const Scale& kept);

  void ForgetExplanations() {
    explained_ = set_aside_;
    for (Loss& loss : losses_) loss.is_explained = loss.is_set_aside;
  }

 private:
  const Graph& graph_;
  std::vector<RankRow> ranks_;
  const ParallelRegions& regions_;
  bool has_gpu_work_, has_steps_;
  uint64_t duration_, floor_;
  std::vector<const PathRow*> start_up_;  // And shutdown.
  std::vector<Loss> losses_;
  std::vector<Scale> set_aside_, explained_;
};

inline bool IsTransfer(const Loss& loss) { return loss.cost.IsTransfer(); }
inline Name SiteKey(const Loss& loss) { return loss.cost.site; }
inline Name FunctionKey(const Loss& loss) { return loss.cost.function; }

// A site or a function as an option of `whatif` names it: by file and line, where it has them.
std::string AsOption(Name place);

// Likewise for the loss's line alone, when it is reached by its callers.
std::string AsCallPath(const Loss& loss);

// What leads to most of the group's heaviest site, and what that calls, and the range around it. It
// begins with a comma, or is empty.
std::string Surroundings(const Group& group);

}  // namespace gpuprof::advice
