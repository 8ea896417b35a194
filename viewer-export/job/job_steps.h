// The pass that finds a job's steps, and the window that --steps makes of them.
#pragma once

#include <map>
#include <vector>

#include "viewer-export/base/spill_buffer.h"
#include "viewer-export/job/job.h"
#include "viewer-export/job/step_series.h"

namespace gpuprof {

// When one rank was in each step.
struct RankSteps {
  uint64_t first = 0;  // The number of the first span.
  StepSpans spans;
  // The thread that has them. A rank without steps of its own has the job's, and no thread.
  Pid pid{};
  HostTime started_at{};
  std::optional<Tid> tid;
};

class JobSteps {
 public:
  // Each member of the team reads its `share`, and can later be asked only about those ranks.
  JobSteps(Traces share, std::string_view step_name, Notes& notes, Team& team);

  const StepSeries& Series() const { return series_; }
  // Any thread may ask. `trace` is one of the rank's.
  RankSteps OfRank(const Trace& trace) const;

 private:
  struct Stored {
    StepShape shape;
    RankSteps without_spans;
    uint64_t on_host;  // Places in `spans_`.
    std::optional<uint64_t> on_gpu;
  };

  StepSeries series_;
  std::map<Rank, Stored> ranks_;
  SpillBuffer spans_;
};

// The steps from `first` up to `end` that `choice` names. Throws Error if the job has none of them.
struct StepInterval {
  uint64_t first, end;
};
StepInterval ChosenSteps(const StepSeries& series, StepChoice choice);

// Narrows the job's window to those steps. `share` is what this member gave to JobSteps.
void NarrowToSteps(Job& job, Traces share, StepInterval steps, Team& team);

}  // namespace gpuprof
