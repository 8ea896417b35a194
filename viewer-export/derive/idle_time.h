// Why the GPUs were idle, by cause and place.
//
// Each process splits the gaps that its own work ends by their cause. For the host's part, the
// launching thread's activity gives the place. The rank's other processes may fill some of a gap,
// so the parts are added up only once the rank is whole, and only as far as GpuCoverage has a gap.
#pragma once

#include <ranges>
#include <unordered_map>
#include <vector>

#include "viewer-export/derive/activity_place.h"
#include "viewer-export/derive/gpu_coverage.h"
#include "viewer-export/derive/idle_causes.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {

struct IdleKey {
  // The work of another stream.
  struct WaitedFor {
    Name operation;
    StreamId stream{};
    std::optional<DeviceId> device;  // If it is not that of the work that waited.
    bool is_inferred = false;

    bool operator==(const WaitedFor&) const = default;
  };

  RowKey group;  // Without a site or stack, which `place` has.
  IdleCause cause;
  ActivityPlace place;
  Name call;      // That the host was in.
  State state{};  // Of the host, as in Activity.
  bool is_in_mpi = false;
  WaitedFor waited_for;  // For IdleCause::kStreamWait.

  bool operator==(const IdleKey&) const = default;
  struct Hash {
    size_t operator()(const IdleKey& key) const {
      return RowKey::Hash()(key.group) + 31 * ActivityPlace::Hash()(key.place) + key.call.Id() +
             key.waited_for.operation.Id() + Raw(key.cause);
    }
  };
};

struct IdleRow {
  IdleKey key;
  uint64_t gaps = 0, time = 0, longest = 0;
};

class StepTimes;

class IdleTime final : public Fact {
 public:
  IdleTime(Facts& facts, const RowOptions& options);

  // Of the ranks that have ended, in no order. Each has some time.
  auto Rows() const {
    return rows_ | std::views::filter([](const IdleRow& row) { return row.time != 0; });
  }

  void Begin(const TraceContext& context) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override;
  void EndRank() override;
  void Merge(Fact& other) override;
  void Serialise(Archive& archive) override { archive(rows_); }

 private:
  // A part of a gap that has no place yet. For the host's part the interval is the part itself, and
  // for the others the instant of the launch, whose range names them.
  struct Unplaced : ThreadInterval {
    GpuLane lane;
    IdleCause cause;
    RunTime part_start, part_end, gap_end;
    IdleKey::WaitedFor waited_for;
    const Label *operation, *launch;
    StackId launch_stack;
  };
  struct Placed {
    GpuLane lane;
    Pid pid;
    uint32_t row;
    RunTime gap_end, start, end;

    [[gnu::always_inline]] bool operator<(const Placed& other) const {
      if (lane != other.lane) return lane < other.lane;
      return std::tie(gap_end, pid) < std::tie(other.gap_end, other.pid);
    }
  };

  void AddPart(const GpuLane& lane, const GapPart& part, const Operation& operation,
               const Call* launch);
  IdleKey KeyOfLaunch(IdleCause cause, const Label* operation, const Call* launch, RunTime time);
  IdleKey KeyOf(const Unplaced& part, const Activity& activity);
  uint64_t StepAt(RunTime time) const;
  uint32_t RowOf(const IdleKey& key);

  bool is_filled_by_others_;
  const GpuGaps &lane_gaps_, &stream_gaps_;
  const GpuCoverage& coverage_;
  ThreadActivity& threads_;
  Grouping& grouping_;
  const StepTimes* steps_;  // Null unless rows are split by step.
  Sites& sites_;
  ActivityPlaces places_;

  // Of the trace being read.
  Pid pid_{};
  std::shared_ptr<const Captures> captures_;
  IdleCauses causes_;
  OperationNames operation_names_;
  Sorter<Unplaced> unplaced_;

  Sorter<Placed> placed_;  // Of the rank.
  std::vector<IdleRow> rows_;
  std::unordered_map<IdleKey, uint32_t, IdleKey::Hash> row_numbers_;
};

}  // namespace gpuprof
