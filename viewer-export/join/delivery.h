#pragma once

#include "viewer-export/join/launch_join.h"
#include "viewer-export/join/nccl_join.h"
#include "viewer-export/join/relay.h"

namespace gpuprof {

// Stands between the joins of one trace and its reader. It leaves out what lies outside the window
// or was discarded, counts the rest, and takes paired calls on to the joins that need them.
class Delivery final : public EventHandler {
 public:
  // `kept_from` is where a flight recording begins. If it `skips_launches`, only those of graphs
  // are joined to their work.
  Delivery(Window window, RunTime kept_from, const Captures& captures, LaunchJoin& launches,
           NcclJoin& nccl, bool skips_launches, Relay& output)
      : window_(window),
        kept_from_(kept_from),
        captures_(captures),
        launches_(launches),
        nccl_(nccl),
        skips_launches_(skips_launches),
        output_(output) {}

  uint64_t Count() const { return count_; }

  void OnRange(const Range& range) override;
  void OnOperator(const TorchOperator& op) override {
    Counted().Send<&EventHandler::OnOperator>(op);
  }
  void OnMemoryChange(const MemoryChange& change) override {
    if (window_.Contains(change.time)) Counted().Send<&EventHandler::OnMemoryChange>(change);
  }
  void OnMark(const Mark& mark) override { Counted().Send<&EventHandler::OnMark>(mark); }
  void OnCall(const Call& call) override;
  void OnCommunication(const Communication& communication) override;
  void OnPolls(const Polls& polls) override {
    if (window_.Contains(polls.call.Start())) Counted().Send<&EventHandler::OnPolls>(polls);
  }
  void OnQueries(const Polls& queries) override {
    if (window_.Contains(queries.call.Start())) Counted().Send<&EventHandler::OnQueries>(queries);
  }
  void OnWait(const Wait& wait) override;
  void OnSample(const Sample& sample) override;
  void OnOperation(const Operation& operation, const Call* launch) override;

  // These pass as they are.
  void Begin(const TraceContext& context) override { output_.CatchUp().Begin(context); }
  void OnAllocation(const Allocation& block) override {
    output_.Send<&EventHandler::OnAllocation>(block);
  }
  void OnAwait(const Await& await) override { output_.Send<&EventHandler::OnAwait>(await); }
  void OnThreadStart(const ThreadStart& start) override {
    output_.Send<&EventHandler::OnThreadStart>(start);
  }
  void OnPipeUse(const PipeUse& use) override { output_.Send<&EventHandler::OnPipeUse>(use); }
  void OnThreadEnd(Tid tid, RunTime time) override {
    output_.Send<&EventHandler::OnThreadEnd>(tid, time);
  }
  void OnUnreportedLaunch(const Call& launch) override {
    output_.Send<&EventHandler::OnUnreportedLaunch>(launch);
  }
  void OnDependency(const Dependency& dependency) override {
    output_.Send<&EventHandler::OnDependency>(dependency);
  }
  void OnKeptTransfer(const KeptTransfer& kept) override {
    output_.Send<&EventHandler::OnKeptTransfer>(kept);
  }
  void OnUnfinishedRequests(std::span<const KeptTransfer> requests) override {
    output_.CatchUp().OnUnfinishedRequests(requests);
  }
  void End() override { output_.CatchUp().End(); }

 private:
  Relay& Counted() {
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
  Relay& output_;
  uint64_t count_ = 0;
};

}  // namespace gpuprof
