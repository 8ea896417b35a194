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
  void Add(RunTime launched, RunTime end) { work_.Add({launched, end}); }

  // Ends each step when the work that it launched has ended, and begins the next no sooner.
  // It returns nothing if the GPU keeps up with the host. Call it once.
  std::vector<StepSpan> Retime(std::span<const StepSpan> on_host);

 private:
  struct Work {
    RunTime launched, end;
  };

  std::vector<RunTime> EndsOfWork(std::span<const StepSpan> on_host);

  Sequence<Work> work_;
};

}  // namespace gpuprof
