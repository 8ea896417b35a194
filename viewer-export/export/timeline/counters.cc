#include "viewer-export/export/timeline/counters.h"

#include <map>
#include <optional>

namespace gpuprof {
namespace {

// Holds its latest point back, since a later change may have the same time.
struct Series {
  Counter counter;
  std::optional<int64_t> time;
  uint64_t value = 0;

  void Set(int64_t new_time, uint64_t new_value, const TimelineCounters::Plot& plot) {
    if (time != new_time) Flush(plot);
    time = new_time;
    value = new_value;
  }
  void Flush(const TimelineCounters::Plot& plot) const {
    if (time) plot(counter, *time, value);
  }
};

}  // namespace

void TimelineCounters::Add(const Allocation& block) {
  steps_.Add({block.start, block.bytes, block.location});
  // What was never freed stays on the track, up to its last point.
  steps_.Add({block.end, block.open ? 0 : -block.bytes, block.location});
}

void TimelineCounters::Finish(int64_t start, const Plot& plot) {
  std::map<MemoryLocation, Series> locations;
  for (steps_.Sort(); const Step* step = steps_.Front(); steps_.Pop()) {
    Series& series = locations[step->location];
    if (!series.time) {
      const std::optional<uint32_t> gpu = step->location.Gpu();
      series.counter = {gpu ? uint64_t{*gpu} + 1 : 0, "memory: " + step->location.Text(), "memory",
                        "bytes"};
    }
    series.Set(step->when.time, series.value + step->change, plot);
  }
  for (const auto& [location, series] : locations) series.Flush(plot);

  std::map<std::pair<uint32_t, uint32_t>, Series> streams;
  queue_.Finish([&](const QueueChange& change) {
    Series& series = streams[{change.device, change.stream}];
    if (!series.time) {
      series.counter = {uint64_t{change.device} + 1,
                        "queue: stream " + std::to_string(change.stream), "queue", "depth"};
    }
    series.Set(std::max(change.time, start), change.depth, plot);
  });
  for (const auto& [stream, series] : streams) series.Flush(plot);
}

}  // namespace gpuprof
