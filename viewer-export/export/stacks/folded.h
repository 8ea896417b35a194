#pragma once

#include <span>

#include "viewer-export/base/output.h"
#include "viewer-export/job/job.h"

namespace gpuprof {

struct StackSource {
  const Job& job;
  Notes& notes;
};

// Writes and finishes differential folded stacks: "root;...;leaf before after". Frames have no
// line numbers, which an edit would change.
void WriteStackDiff(const StackSource& before, const StackSource& after, Output& cpu, Output& gpu);

}  // namespace gpuprof
