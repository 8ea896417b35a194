// The critical path as a timeline shows it: a slice for each stay on one thread or stream.
#pragma once

#include <functional>

#include "viewer-export/derive/graph/dependencies.h"

namespace gpuprof {

struct PathSlice {
  CommonTime start, end;
  Rank rank;
  const Cost& cost;  // That took most of it.
};

inline constexpr std::string_view kPathTrackName = "Critical path";

// In order. A path that says little has none.
void ForEachPathSlice(Dependencies& dependencies,
                      const std::function<void(const PathSlice&)>& visit);

}  // namespace gpuprof
