// How much of each rank's time is useful in the sense of the POP model: outside communication.
#pragma once

#include <map>
#include <optional>

#include "viewer-export/derive/communication_kernels.h"

namespace gpuprof {

struct UsefulShare {
  // Of a rank's processes, the one whose NCCL kernels, or else whose calls, take longest counts.
  bool is_of_gpu = false;
  uint64_t communication = 0;
  uint64_t elapsed = 0, useful = 0;  // Without start-up and shutdown.

  auto operator<=>(const UsefulShare&) const = default;
};

class UsefulTime final : public Fact {
 public:
  explicit UsefulTime(Facts& facts)
      : job_(facts.Need({})), kernels_(facts.Get<CommunicationKernels>()) {}

  // Of the ranks that communicate.
  const std::map<Rank, UsefulShare>& Ranks() const { return ranks_; }

  // At End: the thread that speaks for the trace, and the part of its life that counts.
  struct Phase {
    Tid tid;
    RunTime start, end;
  };
  std::optional<Phase> MainPhase() const;

  void Begin(const TraceContext& context) override;
  void OnPolls(const Polls& polls) override { AddCalls(polls.call, polls.total); }
  void OnCommunication(const Communication& communication) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override;
  void Merge(Fact& other) override;
  void Serialise(Archive& archive) override { archive(ranks_); }

 private:
  // A thread, or all the streams of the process.
  struct Lane {
    RunTime start = RunTime::kMax, end = RunTime::kMin;
    uint64_t communication = 0;
  };

  bool IsStartingUp(Tid tid) const;
  void AddCalls(const Call& call, uint64_t time);
  void Keep(Rank rank, const UsefulShare& share);

  const Job& job_;
  CommunicationKernels& kernels_;
  std::map<Rank, UsefulShare> ranks_;

  // Of the trace being read.
  struct Reading {
    const TraceContext* context = nullptr;
    Window window;
    bool is_whole_life = false;  // So it has a start-up, which no window or capture has cut off.
    std::optional<RunTime> initialised, finalising;
    std::map<Tid, Lane> threads;
    Lane gpu;
    uint64_t computing = 0;  // When anything but communication ran on the GPU.
    RunTime computing_until = RunTime::kMin;
  } trace_;
};

}  // namespace gpuprof
