#pragma once

#include "viewer-export/derive/facts.h"
#include "viewer-export/job/job_steps.h"

namespace gpuprof {

// The job's steps for the verdict. It finds them as the results are read, which spares a summary
// the pass. The steps of a part of the run would have other numbers, so a window has none.
class StepOverview final : public Fact {
 public:
  explicit StepOverview(Facts& facts) : job_(facts.Need({.clocks = true})) {
    if (!job_.steps && job_.reading.window.IsWholeRun()) facts.Attach(finder_);
  }

  // After all ranks have ended.
  StepSeries Series() const {
    if (!job_.reading.window.IsWholeRun()) return {};
    return job_.steps ? job_.steps->Series() : tally_.Resolve();
  }

  void End() override { of_rank_.Merge(finder_.Take()); }
  void EndRank() override { tally_.Add(std::exchange(of_rank_, {})); }
  void Merge(Fact& other) override {
    auto& theirs = static_cast<StepOverview&>(other);
    of_rank_.Merge(std::move(theirs.of_rank_));
    tally_.Merge(theirs.tally_);
  }
  void Serialise(Archive& archive) override { archive(tally_); }

 private:
  const Job& job_;
  StepFinder finder_{""};
  FoundSteps of_rank_;
  StepTally tally_;
};

}  // namespace gpuprof
