// The real GPUs behind the device numbers of one trace.
#pragma once

#include <compare>
#include <cstdint>
#include <map>

#include "viewer-export/reports/common/table.h"
#include "viewer-export/job/shared_gpu.h"
#include "viewer-export/join/observer.h"

namespace gpuprof {

// A GPU, with the number that a row shows for it.
struct GpuKey {
  uint32_t number = 0;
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
  uint32_t number_in_rank, number_in_job;
  const SharedGpu* shared;  // Null unless other processes ran work on it too.

  GpuKey KeyInRank() const { return {number_in_rank, id}; }
};

// To be asked from the first allocation or operation on, when the devices have been described.
class ProcessGpus {
 public:
  ProcessGpus() = default;
  explicit ProcessGpus(const TraceContext& trace) : trace_(&trace) {}

  const Gpu& Of(uint32_t device);

 private:
  const TraceContext* trace_ = nullptr;
  std::map<uint32_t, Gpu> gpus_;
};

inline constexpr Column kUuidColumn{.name = "uuid", .unit = Unit::kText, .hidden = true};
inline constexpr Column kGpuIdColumn{.name = "gpu_id", .unit = Unit::kText, .hidden = true};

// Shows `gpu_id` to people where the numbers alone would mislead: two GPUs in the table have the
// same rank, process and device, or one GPU has several.
void ShowGpuIdsIfNeeded(Table& table);

}  // namespace gpuprof
