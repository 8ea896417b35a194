// How the joined events of a trace reach whatever reads them.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "viewer-export/model/captures.h"
#include "viewer-export/model/joined_events.h"
#include "viewer-export/model/trace.h"
#include "viewer-export/symbols/stack_names.h"

namespace gpuprof {

// Valid from Begin to End, as are the labels and stacks in the events.
struct TraceContext {
  const Trace& trace;
  StackNames& stacks;
  const TrackNames& names;  // Complete only at End.
  // Ranges, operators and waits come once for each capture that they are in, cut to it.
  std::shared_ptr<const Captures> captures;
  // The part of the window that the trace covers. Its end is known only at End.
  const Window& recorded;
  // Until when each GPU ran work that was launched before the window, so that a gap is none. It is
  // known from the first operation on.
  const std::map<DeviceId, RunTime>& earlier_work;

  RunTime GpuFrom(DeviceId device) const {
    const auto found = earlier_work.find(device);
    return found != earlier_work.end() ? found->second : RunTime::kEarliest;
  }
};

// Receives one trace at a time. Ranges and calls come as they end, in order only within a thread.
// Operations and unreported launches come after all else, in the order of their starts.
//
// What must pass on or show every event derives from this, and so does not compile until it has
// taken in a new one.
class EventHandler {
 public:
  virtual ~EventHandler() = default;

  virtual void Begin(const TraceContext& context) = 0;
  virtual void OnRange(const Range& range) = 0;
  virtual void OnOperator(const TorchOperator& op) = 0;
  virtual void OnMemoryChange(const MemoryChange& change) = 0;
  // CUDA's and PyTorch's, each matched to its free. They come in no order, after ranges and calls.
  virtual void OnAllocation(const Allocation& block) = 0;
  virtual void OnMark(const Mark& mark) = 0;
  virtual void OnCall(const Call& call) = 0;  // Of CUDA.
  virtual void OnCommunication(const Communication& communication) = 0;
  virtual void OnPolls(const Polls& polls) = 0;  // Of MPI.
  // A loop that waits for the GPU by asking about an event or a stream.
  virtual void OnQueries(const Polls& queries) = 0;
  virtual void OnWait(const Wait& wait) = 0;
  virtual void OnAwait(const Await& await) = 0;
  virtual void OnSample(const Sample& sample) = 0;
  virtual void OnThreadStart(const ThreadStart& start) = 0;
  virtual void OnPipeUse(const PipeUse& use) = 0;
  // May come twice for a thread, and before its last events.
  virtual void OnThreadEnd(Tid tid, RunTime time) = 0;
  // `launch` is null if it was not recorded. It may lie before the window.
  virtual void OnOperation(const Operation& operation, const Call* launch) = 0;
  // A call that started GPU work for which no record came: unfinished, or lost.
  virtual void OnUnreportedLaunch(const Call& launch) = 0;
  // These come after ranges and calls, and before operations, in the order of the waiting calls.
  virtual void OnDependency(const Dependency& dependency) = 0;
  // Version 1 gives a flight recorder's unfinished requests in this way too, before all calls.
  virtual void OnKeptTransfer(const KeptTransfer& kept) = 0;
  // After all calls: every request that was unfinished at the end, whatever those calls suggest.
  virtual void OnUnfinishedRequests(std::span<const KeptTransfer> requests) = 0;
  virtual void End() = 0;
};

// For what needs only some events.
class Observer : public EventHandler {
 public:
  void Begin(const TraceContext& /*context*/) override {}
  void OnRange(const Range& /*range*/) override {}
  void OnOperator(const TorchOperator& /*op*/) override {}
  void OnMemoryChange(const MemoryChange& /*change*/) override {}
  void OnAllocation(const Allocation& /*block*/) override {}
  void OnMark(const Mark& /*mark*/) override {}
  void OnCall(const Call& /*call*/) override {}
  void OnCommunication(const Communication& /*communication*/) override {}
  void OnPolls(const Polls& /*polls*/) override {}
  void OnQueries(const Polls& /*queries*/) override {}
  void OnWait(const Wait& /*wait*/) override {}
  void OnAwait(const Await& /*await*/) override {}
  void OnSample(const Sample& /*sample*/) override {}
  void OnThreadStart(const ThreadStart& /*start*/) override {}
  void OnPipeUse(const PipeUse& /*use*/) override {}
  void OnThreadEnd(Tid /*tid*/, RunTime /*time*/) override {}
  void OnOperation(const Operation& /*operation*/, const Call* /*launch*/) override {}
  void OnUnreportedLaunch(const Call& /*launch*/) override {}
  void OnDependency(const Dependency& /*dependency*/) override {}
  void OnKeptTransfer(const KeptTransfer& /*kept*/) override {}
  void OnUnfinishedRequests(std::span<const KeptTransfer> /*requests*/) override {}
  void End() override {}
};

}  // namespace gpuprof
