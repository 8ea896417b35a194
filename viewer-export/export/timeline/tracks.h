// The rows of a timeline: their names and their order, in any format.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "viewer-export/join/observer.h"

namespace gpuprof {

// One row of a timeline. Its slices nest or do not touch. Rows compare in display order.
struct Track {
  enum class Kind : uint8_t {
    kThread,
    kStartedRanges,
    kPolls,
    kQueries,
    kWaits,
    kSamples,
    kStreamRanges,
    kStream
  };

  uint64_t group;  // 0 for the CPU, or else 1 more than the device.
  uint32_t id;     // A tid or a stream.
  Kind kind;
  uint32_t lane = 0;  // Above 0 for slices that overlap those of the lanes before.

  auto operator<=>(const Track&) const = default;
};

inline uint64_t GroupOf(DeviceId device) { return uint64_t{Raw(device)} + 1; }

std::string GroupName(const TraceContext& context, uint64_t group);
std::string TrackName(const TraceContext& context, const Track& track);

// Numbers one trace's tracks in display order, before it is known which lanes they need.
class TrackOrder {
 public:
  // Every thread and stream, before the first NumberOf.
  void Add(uint64_t group, uint32_t id) { first_numbers_.try_emplace({group, id}); }
  // Each call takes a number, so ask once for a track. Lanes past the 16th follow all other tracks.
  uint64_t NumberOf(const Track& track);
  // Above every number so far.
  uint64_t End() const { return end_; }

 private:
  std::map<std::pair<uint64_t, uint32_t>, uint64_t> first_numbers_;
  uint64_t end_ = 0;
};

}  // namespace gpuprof
