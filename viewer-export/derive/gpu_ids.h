// The real GPUs behind the device numbers of one trace.
#pragma once

#include <compare>
#include <cstdint>

#include "viewer-export/base/memo.h"
#include "viewer-export/derive/facts.h"
#include "viewer-export/job/shared_gpu.h"

namespace gpuprof {

// A GPU, with the number that a row shows for it.
struct GpuKey {
  DeviceId number{};
  Name id;

  bool operator==(const GpuKey&) const = default;
  // Every operation is sorted by it, and equal names are far quicker to see than their order.
  std::strong_ordering operator<=>(const GpuKey& other) const {
    if (number != other.number || id == other.id) return number <=> other.number;
    return id <=> other.id;
  }
};

struct Gpu {
  Name id, uuid;
  // Processes may call it by different numbers. These are the lowest.
  DeviceId number_in_rank, number_in_job;
  const SharedGpu* shared;  // Null unless other processes ran work on it too.

  GpuKey KeyInRank() const { return {number_in_rank, id}; }
};

// To be asked from the first allocation or operation on, when the devices have been described.
class GpuIds final : public TraceFact {
 public:
  static constexpr bool kIsShared = true;

  explicit GpuIds(Facts& facts) : job_(facts.Need({.shared_gpus = true})) {}

  const Gpu& Of(DeviceId device) {
    return gpus_.Get(Raw(device), [&] { return Describe(device); });
  }

  void Begin(const TraceContext& context) override { context_ = &context; }
  void ForgetTrace() override { gpus_.Clear(); }

 private:
  Gpu Describe(DeviceId device) const;

  const Job& job_;
  const TraceContext* context_ = nullptr;
  Memo<Gpu, 16> gpus_;
};

}  // namespace gpuprof
