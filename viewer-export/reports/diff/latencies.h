// The durations of the instances of one range in one run, for comparing their percentiles.
#pragma once

#include "viewer-export/base/sorter.h"
#include "viewer-export/job/job.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {

// Only whole instances count: not those that a window, a capture or the trace's end has cut.
struct Latencies {
  struct Instance {
    CommonTime start;
    uint64_t duration;

    auto operator<=>(const Instance&) const = default;
  };

  void Add(Instance instance);
  uint64_t Count() const { return stats.Count(); }
  uint64_t Extent() const { return Count() == 0 ? 0 : last_end - first_start; }

  Name range;
  Stats stats;
  Uint128 sum_of_squares = 0;
  Sorter<Instance> in_order;  // Of all threads, processes and ranks.
  CommonTime first_start = CommonTime::kMax, last_end = CommonTime::kMin;
  uint64_t longest_open = 0;  // Of the instances that never ended.
};

// Each of these takes a pass, and leaves the job as it was.
// The range that marks a request, or no name if the job is no service.
Name FindRequestRange(Job& job);
// Of the range with this name as reports show it, in every process. `in_order` is sorted.
Latencies ReadLatencies(Job& job, Name range);

}  // namespace gpuprof
