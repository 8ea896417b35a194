#include "viewer-export/export/timeline/counters.h"

#include <map>
#include <optional>

#include "viewer-export/export/timeline/tracks.h"

namespace gpuprof {
namespace {

// Holds its latest point back, since a later change may have the same time.
struct Series {
  Counter counter;
  std::optional<RunTime> time;
  uint64_t value = 0;

  void Set(RunTime new_time, uint64_t new_value, const TimelineCounters::Plot& plot) {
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
  edges_.Add({block.start, block.bytes, block.location});
  // What was never freed stays on the track, up to its last point.
  edges_.Add({block.end, block.open ? 0 : -block.bytes, block.location});
}

void TimelineCounters::Finish(RunTime start, const Plot& plot) {
  std::map<MemoryLocation, Series> locations;
  for (edges_.Sort(); const MemoryEdge* edge = edges_.Front(); edges_.Pop()) {
    Series& series = locations[edge->location];
    if (!series.time) {
      const std::optional<DeviceId> gpu = edge->location.Gpu();
      series.counter = {gpu ? GroupOf(*gpu) : 0, "memory: " + edge->location.Text(), "memory",
                        "bytes", /*counts_bytes=*/true};
    }
    series.Set(edge->when.time, series.value + edge->change, plot);
  }
  for (const auto& [location, series] : locations) series.Flush(plot);

  std::map<std::pair<DeviceId, StreamId>, Series> streams;
  queue_.ForEachChange([&](const QueueChange& change) {
    Series& series = streams[{change.device, change.stream}];
    if (!series.time) {
      series.counter = {GroupOf(change.device),
                        "queue: stream " + std::to_string(Raw(change.stream)), "queue", "depth"};
    }
    series.Set(std::max(change.time, start), change.depth, plot);
  });
  for (const auto& [stream, series] : streams) series.Flush(plot);
}

}  // namespace gpuprof
