// One state and one stack for each moment of each thread of a trace, in bounded memory. Samples,
// waits and calls are sorted along each thread, and a StateSweep follows them.
#pragma once

#include <map>

#include "viewer-export/base/memo.h"
#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/facts.h"
#include "viewer-export/derive/stack_traits.h"
#include "viewer-export/derive/state_sweep.h"

namespace gpuprof {

// A moment, and what its stack and its thread add to it.
struct ThreadMoment : Moment {
  bool leads;  // The verdict is about its thread.
  // It is the wait of a thread that has nothing to do, unless another turns out to wait for that.
  bool is_parked;
  // As its StackTraits.
  bool is_in_openmp, is_users_region, is_in_cuda, is_start_up, manages_processes, pickles;
  bool does_io;         // It is CPU time, in a call that reads or writes.
  Name region;          // The line that began the parallel region, if this thread did.
  StackActivity doing;  // As its StackTraits. Empty in a call of MPI's or CUDA's that waits.
};

class ThreadStates final : public TraceFact {
 public:
  static constexpr bool kIsShared = true;

  // A main thread with less than this part of the busiest thread's CPU time only looks on.
  static constexpr int64_t kOnlookerShare = 20;

  struct Role {
    Tid creator{};
    bool is_seen = false, has_ended = false, leads = false;
    // For a good part of the time in which it could run, and of that in calls to other ranks.
    bool lacks_core = false, lacks_core_in_calls = false;
  };

  explicit ThreadStates(Facts& facts) : job_(facts.Need({})) {}

  // Keeps what this trace's threads do, if it is called at Begin.
  void Demand() { is_demanded_ = true; }

  // Valid until the trace is forgotten.
  const StackTraits& TraitsOf(StackId stack) {
    return traits_.Get(Raw(stack), [&] { return TraitsOfStack(context_->stacks, stack); });
  }

  // The rest is for End. The moments of a thread come together and in order, and add up to its
  // recorded life. A thread with neither samples nor waits has none.
  template <typename Visit>
  void ForEach(Visit visit) {
    const Thread* thread = nullptr;
    Tid tid{};
    Moments().ForEach([&](const Moment& moment) {
      if (thread == nullptr || moment.tid != tid) thread = &threads_.at(tid = moment.tid);
      visit(Describe(moment, *thread));
    });
  }
  ThreadMoment Describe(const Moment& moment) { return Describe(moment, threads_.at(moment.tid)); }
  // As they are before their stacks are looked at, which takes names.
  const Sequence<Moment>& Moments() const;
  // Those of CPU time, by thread, and in order but for the length of a wait.
  const Sequence<Witness>& Witnesses() const { return witnesses_; }
  size_t Leaders() const;
  Role RoleOf(Tid tid) const {
    const auto found = threads_.find(tid);
    return found != threads_.end() ? Role(found->second) : Role();
  }
  // The main thread, unless that only looks on.
  Tid Busiest() const { return busiest_; }
  Tid CreatorOf(Tid tid) const { return threads_.at(tid).creator; }
  // Whether what a thread was doing may explain another's wait, in this process or its rank.
  bool MayExplainWaits() const { return threads_explain_waits_ || has_relatives_; }
  bool HasHelpers() const { return threads_.size() > 1 || has_relatives_; }
  // Outermost first. They end with the call, if there is one.
  Stack FramesOf(const Moment& moment) const;

  void Begin(const TraceContext& context) override;
  void OnCall(const Call& call) override;
  void OnCommunication(const Communication& communication) override;
  void OnWait(const Wait& wait) override;
  void OnSample(const Sample& sample) override;
  void OnPipeUse(const PipeUse& use) override;
  void OnThreadStart(const ThreadStart& start) override;
  void OnThreadEnd(Tid tid, RunTime time) override;
  void End() override;
  void ForgetTrace() override;

 private:
  // In the order in which those of one time are taken.
  enum class Kind : uint8_t { kStart, kReading, kSample, kCall, kWait, kEnd };
  struct Item {
    Moment moment;  // It is taken at `start`.
    Kind kind;
    bool has_reading;
    OffCpu reading;
    int64_t cpu, rest;  // A sample's sampled and unsampled time, or a wait's own and folded.

    bool operator<(const Item& other) const {
      return std::tie(moment.tid, moment.start, kind) <
             std::tie(other.moment.tid, other.moment.start, other.kind);
    }
  };
  struct ByThreadAndTime {
    bool operator()(const PipeUse& a, const PipeUse& b) const {
      return std::tie(a.tid, a.time) < std::tie(b.tid, b.time);
    }
  };
  struct Thread : Role {
    uint64_t cpu = 0;
    bool has_start = false, may_be_in_openmp = false;

    // Without readings of its clocks, too much of a thread's time is unknown.
    bool IsInVerdict() const { return leads && is_seen && has_start; }
  };

  void ChooseLeaders();
  void SweepAll();
  void Sweep(Sorter<Item>::Reader& items);
  Moment WithPipe(Moment wait);
  ThreadMoment Describe(const Moment& moment, const Thread& thread);

  const Job& job_;
  const TraceContext* context_ = nullptr;
  bool is_demanded_ = false, threads_explain_waits_ = false, has_relatives_ = false;
  bool drives_others_ = false;  // The process waits for a GPU or for other ranks.
  Tid busiest_{};
  Sorter<Item> items_;
  Sorter<PipeUse, ByThreadAndTime> reads_;
  Sequence<Moment> moments_;  // At End, they take the place of the items.
  Sequence<Witness> witnesses_;
  std::map<Tid, Thread> threads_;
  Memo<StackTraits, 4096> traits_;
};

}  // namespace gpuprof
