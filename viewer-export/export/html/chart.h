#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "viewer-export/base/name.h"
#include "viewer-export/export/html/data.h"
#include "viewer-export/model/ids.h"
#include "viewer-export/model/time.h"

namespace gpuprof::html {

// Stacked layers of activity over time, in a lane for each rank or GPU. Its size is fixed: bins
// widen as the time grows, and neighbours share a lane when there are too many.
class Chart {
 public:
  struct Source {
    Rank rank;
    std::optional<DeviceId> device;
    Name gpu_id;

    bool operator==(const Source&) const = default;
  };

  Chart(std::string_view name, size_t layers) : name_(name), layers_(layers) {}

  bool Empty() const { return lanes_.empty(); }
  // Adds `level` times the length of the stretch. All that is of one source must come together.
  void Add(const Source& source, size_t layer, RunTime from, RunTime to, double level = 1);
  // Nothing may be added afterwards.
  Json ToJson();

 private:
  // Nanoseconds by bin. A bin's place is its number modulo the size, so time can grow either way.
  using Series = std::vector<double>;
  struct Lane {
    Source first, last;
    size_t sources;
    int64_t start, end;
    std::vector<Series> layers;
  };

  Lane& LaneOf(const Source& source);
  void PairLanes();
  void WidenBins();
  int64_t FirstBin() const { return start_ >> shift_; }
  int64_t LastBin() const { return (end_ - 1) >> shift_; }
  Json ToJson(const Lane& lane) const;

  std::string_view name_;
  size_t layers_;
  std::vector<Lane> lanes_;
  size_t sources_per_lane_ = 1;
  int64_t start_ = 0, end_ = 0;
  int shift_ = 0;  // Bin n begins at n << shift_.
};

}  // namespace gpuprof::html
