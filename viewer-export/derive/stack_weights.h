// Time by stack, for one trace: of the CPU by sampled stack, of the GPU by launch stack, of MPI
// and NCCL by call stack, and of the threads' lives by stack and state. Each can be read at End, in
// an order that depends only on the trace.
#pragma once

#include <functional>

#include "viewer-export/base/sums.h"
#include "viewer-export/base/uint128.h"
#include "viewer-export/derive/thread_states.h"

namespace gpuprof {

struct Weight {
  uint64_t count = 0, time = 0;
  Uint128 squares = 0;  // Of each event's time.

  static Weight Of(uint64_t time) { return {1, time, Uint128{time} * time}; }
  void Add(const Weight& other) {
    count += other.count;
    time += other.time;
    squares += other.squares;
  }
};

struct SampledStack {
  Tid tid;                    // If the weights are by thread.
  std::optional<StackId> id;  // Empty for CPU time that no sample explains.
  const Stack& frames;        // Never empty.
  Weight weight;
  std::optional<RunTime> step_start;  // If the weights are by step, and it is in one.
};

class StepTimes;

class SampleWeights final : public TraceFact {
 public:
  SampleWeights(Facts& facts, bool by_thread, bool by_step = false);

  void ForEach(const std::function<void(const SampledStack&)>& visit) const;

  void Begin(const TraceContext& context) override { stacks_ = &context.stacks; }
  void OnSample(const Sample& sample) override;
  void End() override { sums_.Sort(); }
  void ForgetTrace() override { sums_ = {}; }

 private:
  struct Key {
    Tid tid;
    StackId stack;
    bool is_unsampled;
    uint64_t step;

    auto operator<=>(const Key&) const = default;
    struct Hash {
      size_t operator()(const Key& key) const {
        return ((Raw(key.tid) + 65'537 * key.step) * 1'000'003 + Raw(key.stack)) * 2 +
               key.is_unsampled;
      }
    };
  };

  bool by_thread_;
  const StepTimes* steps_;  // Null unless the weights are by step.
  StackNames* stacks_ = nullptr;
  Sums<Key, Weight> sums_;
};

// A call, as the key of a sum. Labels compare by their indexes, which do not change between runs.
struct CallKey {
  StackId stack;
  const Label* label;  // Null if the call was not recorded.

  uint64_t Order() const { return label == nullptr ? 0 : uint64_t{label->index} + 1; }
  bool operator==(const CallKey&) const = default;
  std::strong_ordering operator<=>(const CallKey& other) const {
    return std::pair(stack, Order()) <=> std::pair(other.stack, other.Order());
  }
  struct Hash {
    size_t operator()(const CallKey& key) const { return key.Order() * 1'000'003 + Raw(key.stack); }
  };
};

struct LaunchStack {
  const Stack& frames;  // Those of the Caller, then that call, and then the operation.
  const Label& operation;
  Site site;
  Weight weight;
};

class LaunchWeights final : public TraceFact {
 public:
  explicit LaunchWeights(Facts& /*facts*/) {}

  void ForEach(const std::function<void(const LaunchStack&)>& visit) const;

  void Begin(const TraceContext& context) override { stacks_ = &context.stacks; }
  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override { sums_.Sort(); }
  void ForgetTrace() override { sums_ = {}; }

 private:
  struct Key {
    CallKey caller;
    const Label* operation;
    format::Kind kind;

    bool operator==(const Key&) const = default;
    bool operator<(const Key& other) const {
      return std::tie(caller, operation->index, kind) <
             std::tie(other.caller, other.operation->index, other.kind);
    }
    struct Hash {
      size_t operator()(const Key& key) const {
        return CallKey::Hash()(key.caller) * 1'000'003 + key.operation->index;
      }
    };
  };

  StackNames* stacks_ = nullptr;
  Sums<Key, Weight> sums_;
};

class CommunicationWeights final : public TraceFact {
 public:
  explicit CommunicationWeights(Facts& /*facts*/) {}

  // The frames end with the call.
  void ForEach(const std::function<void(const Stack& frames, uint64_t time)>& visit) const;

  void Begin(const TraceContext& context) override { stacks_ = &context.stacks; }
  void OnCommunication(const Communication& communication) override {
    Add(communication.call, communication.call.end - communication.call.Start());
  }
  void OnPolls(const Polls& polls) override { Add(polls.call, polls.total); }
  void End() override { sums_.Sort(); }
  void ForgetTrace() override { sums_ = {}; }

 private:
  void Add(const Call& call, uint64_t time) { sums_.Add({call.stack, call.label}, {.time = time}); }

  StackNames* stacks_ = nullptr;
  Sums<CallKey, Weight> sums_;
};

struct WallStack {
  const Stack& frames;  // They end with the state.
  Site site;
  uint64_t time;
  bool is_parked;
};

class WallWeights final : public TraceFact {
 public:
  explicit WallWeights(Facts& facts) : states_(facts.Get<ThreadStates>()) {}

  void ForEach(const std::function<void(const WallStack&)>& visit) const;

  void Begin(const TraceContext& /*context*/) override { states_.Demand(); }
  void End() override;
  void ForgetTrace() override { sums_ = {}; }

 private:
  struct Key {
    CallKey place;
    State state;
    bool is_unsampled, is_parked;

    auto operator<=>(const Key&) const = default;
    struct Hash {
      size_t operator()(const Key& key) const {
        return CallKey::Hash()(key.place) * 17 + Raw(key.state);
      }
    };
  };

  ThreadStates& states_;
  Sums<Key, Weight> sums_;
};

}  // namespace gpuprof
