#pragma once

#include <algorithm>
#include <span>

#include "viewer-export/model/joined_events.h"

namespace gpuprof {

// Turns the kernels of NCCL's in one trace into Communications, inside and outside graphs alike.
class NcclKernels {
 public:
  // `launch` launched the kernel, and `stack` asked for its transfers, of which there are some.
  Communication Of(Call launch, StackId stack, RunTime start, RunTime end,
                   std::span<const Transfer> transfers) const {
    const RunTime called_at = std::exchange(launch.begin.time, start);
    const Label* first = transfers.front().label;
    const auto is_like_first = [&](const Transfer& one) { return one.label->name == first->name; };
    launch.label = std::ranges::all_of(transfers, is_like_first) ? first : &group_;
    launch.stack = stack;
    launch.end = end;
    launch.self = end - start;
    return {launch, transfers, called_at};
  }

 private:
  // Names a kernel that serves calls of several names. No label of the trace has its index.
  Label group_{.index = INT32_MAX, .name = Name("ncclGroupEnd"), .api = format::Api::kNccl};
};

}  // namespace gpuprof
