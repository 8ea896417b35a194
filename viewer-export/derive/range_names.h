#pragma once

#include "viewer-export/derive/facts.h"
#include "viewer-export/job/step_rules.h"
#include "viewer-export/model/counter_families.h"

namespace gpuprof {

// The names under which the ranges of a trace are grouped: "IO N" for "IO 0" to "IO 43".
class RangeNames final : public TraceFact {
 public:
  static constexpr bool kIsShared = true;

  explicit RangeNames(Facts& /*facts*/) {}

  // Before End.
  bool MayBeGrouped(const Label& label) { return families_.MayCount(label); }
  // At End.
  Name Of(Name name) const { return families_.Of(name); }

  void OnRange(const Range& range) override { families_.Add(range.annotation, range.tid); }
  void OnOperator(const TorchOperator& op) override {
    if (IsUsersBlock(*op.range.annotation.label)) OnRange(op.range);
  }
  void OnMark(const Mark& mark) override { families_.Add(mark.annotation, mark.tid); }
  void End() override { families_.Finish(); }
  void ForgetTrace() override { families_ = {}; }

 private:
  CounterFamilies families_;
};

}  // namespace gpuprof
