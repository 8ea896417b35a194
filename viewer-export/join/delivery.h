#pragma once

#include "viewer-export/join/launch_join.h"
#include "viewer-export/join/nccl_join.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

// Stands between the joins of one trace and its reader. It leaves out what lies outside the window
// or was discarded, counts the rest, and takes paired calls on to the joins that need them.
class Delivery final : public EventHandler {
 public:
  // `kept_from` is where a flight recording begins. If it `skips_launches`, only those of graphs
  // are joined to their work.
  Delivery(Window window, RunTime kept_from, const Captures& captures, LaunchJoin& launches,
           NcclJoin& nccl, bool skips_launches, EventHandler& output)
      : window_(window),
        kept_from_(kept_from),
        captures_(captures),
        launches_(launches),
        nccl_(nccl),
        skips_launches_(skips_launches),
        output_(output) {}

  uint64_t Count() const { return count_; }

  void OnRange(const Range& range) override;
  void OnOperator(const TorchOperator& op) override { Counted().OnOperator(op); }
  void OnMemoryChange(const MemoryChange& change) override {
    if (window_.Contains(change.time)) Counted().OnMemoryChange(change);
  }
  void OnMark(const Mark& mark) override { Counted().OnMark(mark); }
  void OnCall(const Call& call) override;
  void OnCommunication(const Communication& communication) override;
  void OnPolls(const Polls& polls) override {
    if (window_.Contains(polls.call.Start())) Counted().OnPolls(polls);
  }
  void OnQueries(const Polls& queries) override {
    if (window_.Contains(queries.call.Start())) Counted().OnQueries(queries);
  }
  void OnWait(const Wait& wait) override;
  void OnSample(const Sample& sample) override;
  void OnOperation(const Operation& operation, const Call* launch) override;

  // These pass as they are.
  void Begin(const TraceContext& context) override { output_.Begin(context); }
  void OnAllocation(const Allocation& block) override { output_.OnAllocation(block); }
  void OnAwait(const Await& await) override { output_.OnAwait(await); }
  void OnThreadStart(const ThreadStart& start) override { output_.OnThreadStart(start); }
  void OnPipeWrite(const PipeWrite& write) override { output_.OnPipeWrite(write); }
  void OnThreadEnd(Tid tid, RunTime time) override { output_.OnThreadEnd(tid, time); }
  void OnUnreportedLaunch(const Call& launch) override { output_.OnUnreportedLaunch(launch); }
  void OnDependency(const Dependency& dependency) override { output_.OnDependency(dependency); }
  void OnKeptTransfer(const KeptTransfer& kept) override { output_.OnKeptTransfer(kept); }
  void OnUnfinishedRequests(std::span<const KeptTransfer> requests) override {
    output_.OnUnfinishedRequests(requests);
  }
  void End() override { output_.End(); }

 private:
  EventHandler& Counted() {
    ++count_;
    return output_;
  }
  bool WasDiscarded(const Call& call) const;

  Window window_;
  RunTime kept_from_;
  const Captures& captures_;
  LaunchJoin& launches_;
  NcclJoin& nccl_;
  bool skips_launches_;
  EventHandler& output_;
  uint64_t count_ = 0;
};

}  // namespace gpuprof
