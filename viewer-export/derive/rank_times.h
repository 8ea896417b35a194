// Where each rank's time went, whom it kept waiting, and why.
#pragma once

#include <map>
#include <vector>

#include "viewer-export/derive/communication_kernels.h"
#include "viewer-export/derive/lateness.h"
#include "viewer-export/derive/rank_waits.h"
#include "viewer-export/derive/useful_time.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {

struct RankRow {
  Rank rank;
  const RankTotals* totals;
  uint64_t root_wait;  // The waiting that began with it, also by way of ranks that it held up.
  std::optional<std::pair<ActivityPlace, uint64_t>> extra;  // As ExtraTimes::Largest.
  std::optional<uint64_t> useful;
};

class RankTimes final : public Fact {
 public:
  RankTimes(Facts& facts, size_t stack_depth);

  // By rank: those that were read, and others that kept them waiting.
  std::vector<RankRow> Rows() const;

  void Begin(const TraceContext& context) override;
  void OnSample(const Sample& sample) override { own_->cpu += sample.sampled + sample.unsampled; }
  void OnPolls(const Polls& polls) override;
  void OnCommunication(const Communication& communication) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override;
  void Merge(Fact& other) override;
  void Serialise(Archive& archive) override { archive(ranks_); }

 private:
  // Time that led up to a call, or without one, a thread's main phase.
  struct Interval : ThreadInterval {
    PlaceTimes* times;
    const Label* call;
    StackId call_stack;
  };
  struct Thread {
    RunTime late_until = RunTime::kMin;
    RecentWaits waits;
  };

  void Charge(const CallWait& own);
  void AddTimeBefore(const CallWait& own, RunTime start, TimeBeforeCalls& totals);

  const Job& job_;
  const RankWaits& waits_;
  const UsefulTime& useful_;
  ThreadActivity& activity_;
  CommunicationKernels& kernels_;
  Sites& sites_;
  ActivityPlaces places_;
  std::map<Rank, RankTotals> ranks_;

  // Of the trace being read.
  Rank rank_{};
  RankTotals* own_ = nullptr;
  bool is_compared_ = false, communicates_on_gpu_ = false;
  std::shared_ptr<const Captures> captures_;
  OperationNames operation_names_;
  Sorter<Interval> intervals_;
  std::map<std::pair<Tid, format::Api>, Thread> threads_;
};

}  // namespace gpuprof
