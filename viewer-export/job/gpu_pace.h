// A host that runs ahead of its GPU goes through many steps in no time, and then spends all of
// their time in one wait. Such steps are timed by the GPU's work instead.
#pragma once

#include <span>
#include <vector>

#include "viewer-export/base/sorter.h"
#include "viewer-export/job/step_span.h"

namespace gpuprof {

class GpuPace {
 public:
  // `end` is RunTime::kForEver for work that the GPU never reported.
  void Add(RunTime launched, RunTime end) { work_.Add({launched, end}); }

  // Unless the GPU keeps up with the host, it fills in `on_gpu`: a step ends when the work that it
  // launched has, and the next begins no sooner. Steps whose work the recording cuts off are then
  // left out. Call it once.
  void Retime(StepSpans& spans);

 private:
  struct Work {
    RunTime launched, end;
  };

  std::vector<RunTime> EndsOfWork(std::span<const StepSpan> on_host,
                                  std::span<const RunTime> limits) const;
  std::vector<RunTime> EndsOfSteps(std::span<const StepSpan> on_host) const;

  Sequence<Work> work_;
};

}  // namespace gpuprof
