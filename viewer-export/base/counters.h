// Names that differ only by a number, as those of ranges that count steps or requests do.
#pragma once

#include "viewer-export/base/name.h"

namespace gpuprof {

// With N for each number that stands apart from letters: "IO 7" gives "IO N", and "ProfilerStep#12"
// gives "ProfilerStep#N". "conv2d" and "layer1" stay as they are.
Name WithoutCounter(Name name);

// With N for every run of digits. Names that give the same are a *family*.
Name WithoutNumbers(Name name);

}  // namespace gpuprof
