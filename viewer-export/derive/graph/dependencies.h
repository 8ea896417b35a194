// The fact that builds the dependency graph from the events of each trace.
#pragma once

#include <memory>
#include <optional>

#include "viewer-export/derive/facts.h"
#include "viewer-export/derive/graph/critical_path.h"
#include "viewer-export/derive/graph/targets.h"

namespace gpuprof {

class CommunicationKernels;
class GpuIds;
class RangeNames;
class RankWaits;
class Sites;
class ThreadStates;

class Dependencies final : public Fact {
 public:
  // `targets` are the names that scenarios will scale.
  Dependencies(Facts& facts, const std::vector<Name>& targets);
  ~Dependencies() override;
  static Dependencies& Of(Facts& facts) { return facts.Get<Dependencies>(std::vector<Name>()); }

  // Before Path, for what draws it.
  Dependencies& WithSegments() {
    keeps_segments_ = true;
    return *this;
  }

  // After all ranks have ended.
  const Graph& TheGraph();
  const CriticalPath& Path();
  // By how much each scenario would shorten Path, in one pass over the graph.
  std::vector<int64_t> Savings(std::span<const Scenario> scenarios);
  const std::set<Name>& NamesSeen() const { return targets_.seen; }

  void Begin(const TraceContext& context) override;
  void OnRange(const Range& range) override;
  void OnOperator(const TorchOperator& op) override;
  void OnCall(const Call& call) override;
  void OnCommunication(const Communication& communication) override;
  void OnQueries(const Polls& queries) override;
  void OnSample(const Sample& sample) override;
  void OnPipeUse(const PipeUse& use) override;
  void OnDependency(const Dependency& dependency) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override;
  void Merge(Fact& other) override;
  void Serialise(Archive& archive) override { archive(graph_, targets_.seen); }

 private:
  struct Builder;

  void AddWaitsForRanks();
  void AddWorkBetween(GraphPart& part);

  const Job& job_;
  Sites& sites_;
  const RangeNames& range_names_;
  ThreadStates& states_;
  const RankWaits& waits_;
  CommunicationKernels& communication_kernels_;
  GpuIds& gpus_;
  Targets targets_;
  std::unique_ptr<Builder> trace_;
  Graph graph_;
  bool is_settled_ = false, keeps_segments_ = false;
  std::optional<CriticalPath> path_;
};

}  // namespace gpuprof
