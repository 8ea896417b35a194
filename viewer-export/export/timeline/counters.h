// The counter tracks of one trace, for any timeline format.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/launch_queue.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

struct Counter {
  uint64_t group;    // As in Track.
  std::string name;  // Unique in its group.
  std::string_view category, unit;
  bool counts_bytes = false;
};

class TimelineCounters {
 public:
  // The counter has the value from that time on. It stays at one address until Finish returns.
  using Plot = std::function<void(const Counter&, RunTime time, uint64_t value)>;

  explicit TimelineCounters(LaunchQueue& queue) : queue_(queue) { queue.Demand(); }

  void Add(const Allocation& block);

  // Each counter's points come in order of time, one for each time. Launches that lie before
  // `start`, where the timeline begins, are plotted there.
  void Finish(RunTime start, const Plot& plot);

 private:
  struct MemoryEdge {
    Allocation::Moment when;
    uint64_t change;  // Modulo 2^64.
    MemoryLocation location;

    bool operator<(const MemoryEdge& other) const { return when < other.when; }
  };

  Sorter<MemoryEdge> edges_;
  const LaunchQueue& queue_;
};

}  // namespace gpuprof
