#pragma once

#include <concepts>
#include <typeinfo>
#include <vector>

#include "viewer-export/base/parallel.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

// Gives each event to several handlers, in the order in which they were added. Most ignore most
// events, so the frequent ones go only to the handlers that override their methods.
class FanOut final : public EventHandler {
 public:
  // Handlers have their End on any thread, as soon as those in `ends_after` have had theirs.
  template <typename Handler>
  void Add(Handler& handler, std::vector<size_t> ends_after) {
    ends_after_.push_back(std::move(ends_after));
    // A further derived class might override what `Handler` does not.
    const bool is_exact = typeid(handler) == typeid(Handler);
#define GPUPROF_LIST(Method, list)                                                      \
  if (!is_exact || !requires {                                                          \
        requires std::same_as<decltype(&Handler::Method), decltype(&Observer::Method)>; \
      })                                                                                \
  (list).push_back(&handler)
    GPUPROF_LIST(OnRange, of_ranges_);
    GPUPROF_LIST(OnOperator, of_operators_);
    GPUPROF_LIST(OnMemoryChange, of_memory_changes_);
    GPUPROF_LIST(OnAllocation, of_allocations_);
    GPUPROF_LIST(OnMark, of_marks_);
    GPUPROF_LIST(OnCall, of_calls_);
    GPUPROF_LIST(OnCommunication, of_communications_);
    GPUPROF_LIST(OnSample, of_samples_);
    GPUPROF_LIST(OnOperation, of_operations_);
#undef GPUPROF_LIST
    all_.push_back(&handler);
  }

  size_t Size() const { return all_.size(); }

  void Begin(const TraceContext& context) override { Each(all_, &EventHandler::Begin, context); }
  void OnRange(const Range& range) override { Each(of_ranges_, &EventHandler::OnRange, range); }
  void OnOperator(const TorchOperator& op) override {
    Each(of_operators_, &EventHandler::OnOperator, op);
  }
  void OnMemoryChange(const MemoryChange& change) override {
    Each(of_memory_changes_, &EventHandler::OnMemoryChange, change);
  }
  void OnAllocation(const Allocation& block) override {
    Each(of_allocations_, &EventHandler::OnAllocation, block);
  }
  void OnMark(const Mark& mark) override { Each(of_marks_, &EventHandler::OnMark, mark); }
  void OnCall(const Call& call) override { Each(of_calls_, &EventHandler::OnCall, call); }
  void OnCommunication(const Communication& communication) override {
    Each(of_communications_, &EventHandler::OnCommunication, communication);
  }
  void OnPolls(const Polls& polls) override { Each(all_, &EventHandler::OnPolls, polls); }
  void OnQueries(const Polls& queries) override { Each(all_, &EventHandler::OnQueries, queries); }
  void OnWait(const Wait& wait) override { Each(all_, &EventHandler::OnWait, wait); }
  void OnAwait(const Await& await) override { Each(all_, &EventHandler::OnAwait, await); }
  void OnSample(const Sample& sample) override {
    Each(of_samples_, &EventHandler::OnSample, sample);
  }
  void OnThreadStart(const ThreadStart& start) override {
    Each(all_, &EventHandler::OnThreadStart, start);
  }
  void OnPipeUse(const PipeUse& use) override { Each(all_, &EventHandler::OnPipeUse, use); }
  void OnThreadEnd(Tid tid, RunTime time) override {
    Each(all_, &EventHandler::OnThreadEnd, tid, time);
  }
  void OnOperation(const Operation& operation, const Call* launch) override {
    Each(of_operations_, &EventHandler::OnOperation, operation, launch);
  }
  void OnUnreportedLaunch(const Call& launch) override {
    Each(all_, &EventHandler::OnUnreportedLaunch, launch);
  }
  void OnDependency(const Dependency& dependency) override {
    Each(all_, &EventHandler::OnDependency, dependency);
  }
  void OnKeptTransfer(const KeptTransfer& kept) override {
    Each(all_, &EventHandler::OnKeptTransfer, kept);
  }
  void OnUnfinishedRequests(std::span<const KeptTransfer> requests) override {
    Each(all_, &EventHandler::OnUnfinishedRequests, requests);
  }
  void End() override {
    ShareInOrder(ends_after_, [&](size_t i) { all_[i]->End(); });
  }

 private:
  using Handlers = std::vector<EventHandler*>;

  template <typename Method, typename... Arguments>
  [[gnu::always_inline]] static void Each(const Handlers& handlers, Method method,
                                          const Arguments&... arguments) {
    for (EventHandler* handler : handlers) (handler->*method)(arguments...);
  }

  Handlers all_, of_ranges_, of_operators_, of_memory_changes_, of_allocations_, of_marks_,
      of_calls_, of_communications_, of_samples_, of_operations_;
  std::vector<std::vector<size_t>> ends_after_;
};

}  // namespace gpuprof
