#pragma once

#include <nlohmann/json.hpp>

#include "viewer-export/derive/stack_weights.h"
#include "viewer-export/export/html/call_tree.h"

namespace gpuprof::html {

// GPU time by launch stack, time in MPI and NCCL by call stack, wall time by stack and state, and
// CPU time by sampled stack.
class FlameGraphs : public Observer {
 public:
  explicit FlameGraphs(Facts& facts)
      : launches_(facts.Get<LaunchWeights>()),
        calls_(facts.Get<CommunicationWeights>()),
        wall_weights_(facts.Get<WallWeights>()),
        samples_(facts.Get<SampleWeights>(false)) {
    facts.Attach(*this);
  }

  const CallTree& Gpu() const { return gpu_; }
  const CallTree& Mpi() const { return mpi_; }
  const CallTree& Cpu() const { return cpu_; }

  // An array of those that are not empty.
  Json ToJson() const {
    Json trees = Json::array();
    for (const CallTree* tree : {&gpu_, &mpi_, &wall_, &cpu_}) {
      if (!tree->Empty()) trees.push_back(tree->ToJson());
    }
    return trees;
  }

 private:
  void End() override {
    launches_.ForEach([&](const LaunchStack& s) { gpu_.Add(s.frames, s.site, s.weight.time); });
    calls_.ForEach(
        [&](const Stack& frames, uint64_t time) { mpi_.Add(frames, SiteOf(frames, 1), time); });
    // Threads with nothing to do would bury the rest.
    wall_weights_.ForEach([&](const WallStack& s) {
      if (!s.is_parked) wall_.Add(s.frames, s.site, s.time);
    });
    samples_.ForEach(
        [&](const SampledStack& s) { cpu_.Add(s.frames, SiteOf(s.frames), s.weight.time); });
  }

  const LaunchWeights& launches_;
  const CommunicationWeights& calls_;
  const WallWeights& wall_weights_;
  const SampleWeights& samples_;
  CallTree gpu_{"gpu"}, mpi_{"mpi"}, wall_{"wall"}, cpu_{"cpu"};
};

}  // namespace gpuprof::html
