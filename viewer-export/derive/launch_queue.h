// The work that a process has launched and the GPU has not yet started.
#pragma once

#include <cstdint>
#include <functional>
#include <tuple>

#include "viewer-export/join/observer.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {

// When an operation joined its stream's queue. A clock error cannot put that after its start.
inline int64_t QueuedAt(const Operation& operation, const Call& launch) {
  return std::min(launch.Start(), operation.start);
}

struct QueueChange {
  int64_t time;
  uint32_t device, stream;
  uint64_t depth;  // Of the stream, after the change.
};

// The changes of each stream's queue in one trace, in bounded memory.
class LaunchQueue {
 public:
  // An operation without a launch was never seen queued, and changes nothing.
  void Add(const Operation& operation, const Call* launch);
  // Delivers two changes for each operation in order of time, launches first where that is equal.
  // The queue is then empty.
  void Finish(const std::function<void(const QueueChange&)>& deliver);

 private:
  struct Edge {
    int64_t time;
    uint32_t device, stream;
    bool is_start;

    bool operator<(const Edge& other) const {
      return std::tie(time, is_start, device, stream) <
             std::tie(other.time, other.is_start, other.device, other.stream);
    }
  };

  Sorter<Edge> edges_;
};

}  // namespace gpuprof
