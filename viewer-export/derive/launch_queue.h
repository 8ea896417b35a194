// The work that a process has launched and the GPU has not yet started.
#pragma once

#include <cstdint>
#include <functional>
#include <tuple>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/facts.h"

namespace gpuprof {

struct QueueChange {
  RunTime time;
  DeviceId device;
  StreamId stream;
  uint64_t depth;  // Of the stream, after the change.
};

class LaunchQueue final : public TraceFact {
  struct Edge {
    RunTime time;
    DeviceId device;
    StreamId stream;
    bool is_start;

    bool operator<(const Edge& other) const {
      return std::tie(time, is_start, device, stream) <
             std::tie(other.time, other.is_start, other.device, other.stream);
    }
  };

 public:
  // The depth over all devices and streams.
  class Gauge {
   public:
    explicit Gauge(const LaunchQueue& queue) : edges_(queue.edges_.Read()) {}
    // After all that happens at `time`, which must never decrease.
    uint64_t At(RunTime time);

   private:
    Sorter<Edge>::Reader edges_;
    uint64_t depth_ = 0;
  };

  explicit LaunchQueue(Facts& /*facts*/) {}

  // Keeps this trace's queue, if it is called before the first operation. It can then be read at
  // End.
  void Demand() { is_demanded_ = true; }
  // Two changes for each operation in order of time, launches first where that is equal.
  void ForEachChange(const std::function<void(const QueueChange&)>& visit) const;

  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override;
  void ForgetTrace() override;

 private:
  bool is_demanded_ = false;
  Sorter<Edge> edges_;
};

}  // namespace gpuprof
