#pragma once

#include <map>
#include <unordered_map>

#include "viewer-export/export/html/call_tree.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof::html {

// GPU time by launch stack, time in MPI and NCCL by call stack, and CPU time by sampled stack.
class FlameGraphs : public Observer {
 public:
  const CallTree& Gpu() const { return gpu_; }
  const CallTree& Mpi() const { return mpi_; }
  const CallTree& Cpu() const { return cpu_; }
  // An array of those that are not empty.
  void Write(Output& output) const;

 private:
  struct Origin {
    StackId stack;
    const Label* call;  // Null if it was not recorded.
    Name operation;

    bool operator==(const Origin&) const = default;
    struct Hash {
      size_t operator()(const Origin& origin) const;
    };
  };

  void Begin(const TraceContext& trace) override { stacks_ = &trace.stacks; }
  void OnSample(const Sample& sample) override;
  void OnCommunication(const Communication& communication) override;
  void OnPolls(const Polls& polls) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override;

  void AddCommunication(const Call& call, uint64_t time);

  CallTree gpu_{"gpu"}, mpi_{"mpi"}, cpu_{"cpu"};

  // Of the current trace. Each stack is expanded only once.
  StackNames* stacks_ = nullptr;
  OperationNames operation_names_;
  std::unordered_map<Origin, uint64_t, Origin::Hash> launched_;
  std::map<std::pair<StackId, uint64_t>, std::pair<Stack, uint64_t>> communicated_;
  std::unordered_map<StackId, uint64_t> sampled_;
  uint64_t unsampled_ = 0;
};

}  // namespace gpuprof::html
