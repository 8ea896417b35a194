// The counter tracks of one trace, for any timeline format.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "viewer-export/derive/launch_queue.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof {

struct Counter {
  uint64_t group;    // As in Track.
  std::string name;  // Unique in its group.
  std::string_view category, unit;
};

class TimelineCounters {
 public:
  // The counter has the value from that time on. It stays at one address until Finish returns.
  using Plot = std::function<void(const Counter&, int64_t time, uint64_t value)>;

  void Add(const Allocation& block);
  void Add(const Operation& operation, const Call* launch) { queue_.Add(operation, launch); }

  // Each counter's points come in order of time, one for each time. Launches that lie before
  // `start`, where the timeline begins, are plotted there.
  void Finish(int64_t start, const Plot& plot);

 private:
  struct Step {
    Allocation::Moment when;
    uint64_t change;  // Modulo 2^64.
    MemoryLocation location;

    bool operator<(const Step& other) const { return when < other.when; }
  };

  Sorter<Step> steps_;
  LaunchQueue queue_;
};

}  // namespace gpuprof
