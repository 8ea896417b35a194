// The sampled time of one trace whose stacks end in code that could not be unwound.
#pragma once

#include "viewer-export/base/notes.h"
#include "viewer-export/model/stack_table.h"

namespace gpuprof {

class BrokenStacks {
 public:
  void AddSample(const StackTable& stacks, StackId stack, uint64_t time) {
    if (stack == StackId::kNone) return;
    sampled_ += time;
    if (!stacks[stack].is_broken) return;
    broken_ += time;
    ++broken_samples_;
  }

  // A stray sample changes no conclusion, and still shows under its own root in every stack view.
  void Explain(Rank rank, Notes& notes) const {
    constexpr uint64_t kLeastSamples = 5;
    if (broken_samples_ < kLeastSamples || broken_ < sampled_ / 100) return;
    notes.Share(
        NoteKind::kStacksBroken,
        "sampled time that is missing from its callers' totals, because its stack could not "
        "be unwound (see [unwind failed])",
        broken_, sampled_, rank);
  }

 private:
  uint64_t sampled_ = 0, broken_ = 0, broken_samples_ = 0;
};

}  // namespace gpuprof
