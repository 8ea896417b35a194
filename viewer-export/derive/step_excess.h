// Where a process spent more time in its unusual steps than in the usual ones.
#pragma once

#include <map>
#include <unordered_map>

#include "viewer-export/base/sums.h"
#include "viewer-export/derive/activity_place.h"
#include "viewer-export/derive/communication_kernels.h"
#include "viewer-export/derive/short_delays.h"
#include "viewer-export/derive/step_times.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {

struct StepExcess {
  int64_t extra = 0;  // At `place`, over the mean of the usual steps.
  ActivityPlace place;
  int64_t in_locks = 0;  // The extra time for which the thread was blocked on locks, anywhere.

  auto operator<=>(const StepExcess&) const = default;
};

class StepExcesses final : public TraceFact {
 public:
  StepExcesses(Facts& facts, size_t stack_depth);

  // At End: for the slow steps and those of the warm-up, if some usual step was read too.
  const std::map<uint64_t, StepExcess>& ByStep() const { return trace_.excesses; }

  void Begin(const TraceContext& context) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override;
  void ForgetTrace() override { trace_ = {}; }

 private:
  enum class Use : uint8_t { kHost, kSampled, kLock, kGpuWait, kGpu };
  struct Spot {
    ActivityPlace place;
    Use use;

    auto operator<=>(const Spot&) const = default;
    struct Hash {
      size_t operator()(const Spot& spot) const {
        return ActivityPlace::Hash()(spot.place) + Raw(spot.use);
      }
    };
  };
  struct Key {
    uint64_t step, spot;

    auto operator<=>(const Key&) const = default;
    struct Hash {
      size_t operator()(const Key& key) const { return key.step * 1'000'003 + key.spot; }
    };
  };
  struct Time {
    int64_t time = 0;
    uint64_t samples = 0;
    int64_t period = 0;  // The longest.

    void Add(const Time& other) {
      *this = {time + other.time, samples + other.samples, std::max(period, other.period)};
    }
  };
  using Times = std::map<uint64_t, Time>;  // By spot.
  struct TraceState {
    std::optional<Tid> tid;  // Empty if another process has the steps, or all are usual.
    OperationNames operation_names;
    std::unordered_map<Spot, uint64_t, Spot::Hash> numbers;
    std::vector<Spot> spots;
    std::vector<int64_t> usual;  // By spot, over all usual steps.
    Sums<Key, Time> unusual;
    std::map<uint64_t, StepExcess> excesses;
  };

  bool IsUsual(uint64_t step) const;
  uint64_t NumberOf(const Spot& spot);
  void Add(uint64_t step, const Spot& spot, const Time& time);
  template <typename Visit>
  void ForEachUnusualStep(Visit visit) const;
  ShortDelays::Delay DelayOf(const Times& times, const ShortDelays& delays) const;
  uint64_t FollowThread();
  StepExcess Largest(const std::map<uint64_t, int64_t>& extras) const;

  const Job& job_;
  const StepTimes& steps_;
  ThreadActivity& activity_;
  CommunicationKernels& communication_;
  Sites& sites_;
  ActivityPlaces places_;
  const TraceContext* context_ = nullptr;
  TraceState trace_;
};

}  // namespace gpuprof
