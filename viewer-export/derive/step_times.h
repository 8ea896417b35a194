// Which step each moment of a trace is in.
#pragma once

#include <algorithm>
#include <optional>

#include "viewer-export/derive/facts.h"
#include "viewer-export/job/job_steps.h"

namespace gpuprof {

// Its answers hold from Begin to EndRank.
class StepTimes final : public Fact {
 public:
  static constexpr uint64_t kNoStep = UINT64_MAX;

  explicit StepTimes(Facts& facts) : job_(facts.Need({.clocks = true, .steps = true})) {}

  const RankSteps& OfRank() const { return steps_; }

  uint64_t At(RunTime time) const { return AtBy(steps_.spans.on_host, time); }
  uint64_t AtOnGpu(RunTime time) const { return AtBy(steps_.spans.Timed(), time); }

  // These call `use(step, start, end)` for each part of a stretch, also for those in no step.
  void Split(RunTime start, RunTime end, auto use) const {
    SplitBy(steps_.spans.on_host, start, end, use);
  }
  void SplitOnGpu(RunTime start, RunTime end, auto use) const {
    SplitBy(steps_.spans.Timed(), start, end, use);
  }

  void Begin(const TraceContext& context) override {
    if (steps_.spans.on_host.empty()) steps_ = job_.steps->OfRank(context.trace);
  }
  void ForgetRank() override { steps_ = {}; }
  void Merge(Fact& /*other*/) override {}
  void Serialise(Archive& /*archive*/) override {}

 private:
  uint64_t AtBy(std::span<const StepSpan> spans, RunTime time) const {
    const std::optional<size_t> index = IndexAround(spans, time);
    return index ? steps_.first + *index : kNoStep;
  }
  void SplitBy(std::span<const StepSpan> spans, RunTime start, RunTime end, auto use) const {
    for (size_t i = FirstAfter(spans, start); i < spans.size() && spans[i].start < end; ++i) {
      if (start < spans[i].start)
        use(kNoStep, std::exchange(start, spans[i].start), spans[i].start);
      const RunTime until = std::min(end, spans[i].end);
      use(steps_.first + i, start, until);
      start = until;
    }
    if (start < end) use(kNoStep, start, end);
  }

  const Job& job_;
  RankSteps steps_;
};

}  // namespace gpuprof
