// The steps of a whole job, from those of its ranks.
//
// The job reaches a step when its last rank does. So a rank's delay makes the step slow in which it
// happened, and not also the one in which the others come to wait for it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "viewer-export/base/archive.h"
#include "viewer-export/job/step_finder.h"

namespace gpuprof {

struct JobStep {
  CommonTime start = CommonTime::kMin, end = CommonTime::kMin;

  int64_t Duration() const { return end - start; }
};

// Ranks that agree in both are taken to have the same steps.
using StepShape = std::pair<Name, uint64_t>;  // The marker and the count.

struct StepSeries {
  Name marker;  // As in FoundSteps.
  std::vector<JobStep> steps;
  std::map<StepShape, uint64_t> first_steps;  // For the ranks that take part, the number of theirs.
  uint64_t warm_up = 0;                       // So many steps.
  int64_t median = 0, margin = 0;             // A step is usual within the margin of the median.

  bool IsSlow(uint64_t step) const {
    return step >= warm_up && steps[step].Duration() > median + margin;
  }
  // "20 steps (range 'train')"
  std::string Describe() const;
};

// Its memory grows with the steps, and not with the ranks.
class StepTally {
 public:
  void Add(const FoundSteps& rank);
  void Merge(const StepTally& other);
  void Serialise(Archive& archive) { archive(groups_, has_flight_recordings_); }

  // Follows the ranks that most agree with.
  StepSeries Resolve() const;

 private:
  struct Group {
    uint64_t ranks = 0;
    std::vector<JobStep> steps;
  };

  std::map<StepShape, Group> groups_;
  bool has_flight_recordings_ = false;
};

}  // namespace gpuprof
