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

  uint64_t At(RunTime time) const {
    const auto span = FirstAfter(time);
    return span != steps_.spans.end() && span->start <= time ? NumberOf(span) : kNoStep;
  }

  // Calls `use(step, start, end)` for each part of a stretch, also for those in no step.
  template <typename Use>
  void Split(RunTime start, RunTime end, Use use) const {
    for (auto span = FirstAfter(start); span != steps_.spans.end() && span->start < end; ++span) {
      if (start < span->start) use(kNoStep, std::exchange(start, span->start), span->start);
      const RunTime until = std::min(end, span->end);
      use(NumberOf(span), start, until);
      start = until;
    }
    if (start < end) use(kNoStep, start, end);
  }

  void Begin(const TraceContext& context) override {
    if (steps_.spans.empty()) steps_ = job_.steps->OfRank(context.trace);
  }
  void ForgetRank() override { steps_ = {}; }
  void Merge(Fact& /*other*/) override {}
  void Serialise(Archive& /*archive*/) override {}

 private:
  using Span = std::vector<StepSpan>::const_iterator;

  Span FirstAfter(RunTime time) const {
    return std::ranges::upper_bound(steps_.spans, time, {}, &StepSpan::end);
  }
  uint64_t NumberOf(Span span) const { return steps_.first + (span - steps_.spans.begin()); }

  const Job& job_;
  RankSteps steps_;
};

}  // namespace gpuprof
