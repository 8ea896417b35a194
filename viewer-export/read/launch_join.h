#pragma once

#include <cstdint>
#include <tuple>

#include "viewer-export/read/observer.h"
#include "viewer-export/read/sorter.h"

namespace gpuprof {

// Joins GPU operations to the calls that launched them. Both sides are sorted by correlation id,
// so it does not matter which comes first in the trace, or how far apart they are.
class LaunchJoin {
 public:
  void Add(const Call& call);
  void Add(const Operation& operation) { operations_.Add(operation); }

  // Delivers the operations in the window, and the launches in it for which the GPU reported
  // nothing. Returns the number of those.
  uint64_t Finish(Window window, Observer& output);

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

    int64_t Start() const { return operation.label != nullptr ? operation.start : launch.Start(); }
    bool operator<(const Joined& other) const { return Start() < other.Start(); }
  };

  Call TakeLaunch();
  Sorter<Joined> Join(Window window);

  Sorter<Call, CallOrder> calls_;
  Sorter<Operation, OperationOrder> operations_;
};

}  // namespace gpuprof
