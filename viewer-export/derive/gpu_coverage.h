// How the time of each lane of a rank divides, from its first operation to the end of its last.
//
// The rank's processes may use the same GPU, so their work is sorted together once the rank is
// whole.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "viewer-export/derive/communication_kernels.h"
#include "viewer-export/derive/gpu_gaps.h"

namespace gpuprof {

// The stretches of one state never overlap. A lane is always in exactly one of the last five.
enum class GpuState : uint8_t {
  kCompute,
  kCommunication,
  kKernel,  // Either of the two above.
  kCopy,    // Or a memset.
  kBusy,    // Any of the above.
  kIdle,
  kUnreported,      // Idle, unless a launch that has no record ran.
  kOtherRanks,      // Only their work ran.
  kBetweenCaptures  // The last.
};

struct LaneTimes {
  // Of all the work on a GPU, whichever rank's.
  struct WholeGpu {
    uint64_t span, busy, ranks;
  };

  Rank rank;
  GpuLane lane;
  Name uuid;
  std::optional<WholeGpu> shared;  // If other processes fill the lane.
  std::array<uint64_t, Raw(GpuState::kBetweenCaptures) + 1> times{};

  uint64_t In(GpuState state) const { return times[Raw(state)]; }
  uint64_t Span() const {
    using enum GpuState;
    return In(kBusy) + In(kIdle) + In(kUnreported) + In(kOtherRanks);
  }
  // Communication while nothing computed.
  uint64_t ExposedCommunication() const { return In(GpuState::kKernel) - In(GpuState::kCompute); }
  WholeGpu OfWholeGpu() const { return shared.value_or(WholeGpu{Span(), In(GpuState::kBusy), 1}); }
};

class GpuCoverage final : public Fact {
 public:
  struct Gap {
    GpuLane lane;
    Pid ended_by;
    RunTime start, end;
  };

  GpuCoverage(Facts& facts, GpuScope scope);

  // Of the ranks that have ended, by rank and lane.
  std::vector<LaneTimes> Lanes() const;

  // These two are valid at EndRank, and go through its lanes in order.
  void ForEachStretch(const std::function<void(Rank, const GpuLane&, GpuState, RunTime start,
                                               RunTime end)>& visit) const;
  // The gaps between the rank's own operations. In a lane that other ranks fill, the time before
  // the rank's first operation is a gap too.
  void ForEachGap(const std::function<void(const Gap&)>& visit) const;

  void Begin(const TraceContext& context) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void EndRank() override;
  void ForgetRank() override;
  void Merge(Fact& other) override;
  void Serialise(Archive& archive) override { archive(lanes_); }

 private:
  struct Work {
    GpuLane lane;
    Pid pid;
    GpuState state;    // kCompute, kCommunication or kCopy.
    RunTime gpu_from;  // As TraceContext::GpuFrom.
    RunTime in_doubt_from, start, end;
    const Captures* captures;

    bool operator<(const Work& other) const {
      if (lane != other.lane) return lane < other.lane;
      return std::tie(start, in_doubt_from, pid) <
             std::tie(other.start, other.in_doubt_from, other.pid);
    }
  };

  template <typename Visit, typename VisitGap>
  void Sweep(Visit visit, const VisitGap& visit_gap) const;
  const SharedGpu* OthersIn(const GpuLane& lane) const;

  GpuScope scope_;
  const GpuGaps& gaps_;
  CommunicationKernels& communication_;

  // Of the rank that is being read.
  Rank rank_{};
  const TraceContext* context_ = nullptr;
  Sorter<Work> work_;
  std::unordered_map<Name, Gpu> gpus_;                     // Those of `work_`, by id.
  std::vector<std::shared_ptr<const Captures>> captures_;  // Those that `work_` refers to.

  std::vector<LaneTimes> lanes_;
};

}  // namespace gpuprof
