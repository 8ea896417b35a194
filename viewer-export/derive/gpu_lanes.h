// What the reports on a GPU's busy and idle time share.
#pragma once

#include <algorithm>
#include <cstdint>

#include "viewer-export/derive/process_gpus.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {

// The work whose gaps count as idle time: that of one rank on one GPU, unless --by splits it.
struct Lane {
  uint32_t process;  // This and the stream are 0 where the work is not split by them.
  GpuKey gpu;
  uint32_t stream;

  auto operator<=>(const Lane&) const = default;

  static Lane Of(const Operation& operation, const Gpu& gpu, uint32_t pid,
                 const ReportOptions& options) {
    return {options.by_process ? pid : 0,
            options.by_process ? GpuKey{operation.label->device, gpu.id} : gpu.KeyInRank(),
            options.by_stream ? operation.label->stream.value_or(0) : 0};
  }

  // The gaps of a whole GPU are filled by anyone's work. Those of a process or a stream are not.
  static bool IsWholeGpu(const ReportOptions& options) {
    return !options.by_process && !options.by_stream;
  }
};

// After a launch for which no record came, nobody knows whether the GPU was busy. That lasts until
// work that was launched later starts. Takes one trace's launches and operations as they are read.
class UnreportedWork {
 public:
  void Add(const Call& launch) {
    first_ = std::min(first_, launch.Start());
    last_ = launch.Start();
  }

  // From when the time before `operation` is in doubt, or its start if none is.
  int64_t DoubtBefore(const Operation& operation, const Call* launch) {
    const int64_t doubt = std::min(first_, operation.start);
    const int64_t launched = launch != nullptr ? launch->Start() : operation.start;
    first_ = launched >= last_ ? INT64_MAX : std::max(first_, launched);
    return doubt;
  }

 private:
  int64_t first_ = INT64_MAX, last_ = INT64_MIN;
};

}  // namespace gpuprof
