#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/join/graph_join.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/join/stream_order.h"

namespace gpuprof {

// Joins GPU operations to the calls that launched them. Both sides are sorted by correlation id,
// so it does not matter which comes first in the trace, or how far apart they are.
class LaunchJoin {
 public:
  // In the window.
  struct Oddities {
    uint64_t unreported = 0;  // Launches for which the GPU reported nothing.
    uint64_t early = 0;       // Operations that seem to start before their launch.
    int64_t earliest = 0;     // By how much, at most.
  };

  // Finish replays the calls to `graphs` and `streams`. Delivered operations point into both.
  LaunchJoin(GraphJoin& graphs, StreamOrder& streams) : graphs_(graphs), streams_(streams) {}

  void Add(const Call& call);
  void Add(const Operation& operation) { operations_.Add(operation); }

  // Delivers the dependencies and the operations in the window, and the launches in it for which
  // the GPU reported nothing.
  Oddities Finish(Window window, EventHandler& output);
  // For TraceContext.
  const std::map<DeviceId, RunTime>& EarlierWork() const { return earlier_work_; }

 private:
  struct CallOrder {
    bool operator()(const Call& a, const Call& b) const {
      return std::tie(a.correlation, a.begin) < std::tie(b.correlation, b.begin);
    }
  };
  struct OperationOrder {
    bool operator()(const Operation& a, const Operation& b) const {
      return a.correlation < b.correlation;
    }
  };

  // Either part may be absent, which its null label shows.
  struct Joined {
    Operation operation;
    Call launch;

    RunTime Start() const { return operation.label != nullptr ? operation.start : launch.Start(); }
    bool operator<(const Joined& other) const { return Start() < other.Start(); }
  };

  Call TakeLaunch();
  void TakeOperations(CorrelationId correlation, std::vector<Operation>& taken);
  Sorter<Joined> Join(Window window, EventHandler& output);

  GraphJoin& graphs_;
  StreamOrder& streams_;
  Sorter<Call, CallOrder> calls_;
  Sorter<Operation, OperationOrder> operations_;
  std::map<DeviceId, RunTime> earlier_work_;
};

}  // namespace gpuprof
