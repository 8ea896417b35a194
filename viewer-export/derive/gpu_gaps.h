// When a GPU had no work, as far as one trace and the shared GPUs tell. GpuCoverage narrows these
// gaps by the work of the rank's other processes.
//
// A process's operations come in the order of their starts. Each belongs to a *lane*, and the gap
// before it reaches back to the latest end among the lane's earlier work. The scope says what a
// lane is, and whether the work of other processes on the same GPU fills it too.
#pragma once

#include <map>
#include <optional>

#include "viewer-export/base/recent.h"
#include "viewer-export/base/sorter.h"
#include "viewer-export/derive/grouping.h"
#include "viewer-export/model/coverage.h"

namespace gpuprof {

struct GpuScope {
  bool by_process = false, by_gpu = false, by_stream = false;
  bool with_other_processes = false;

  bool operator==(const GpuScope&) const = default;

  // A rank's GPU, unless --by splits it. Only a whole GPU is filled by anyone's work.
  static GpuScope OfRows(const RowOptions& rows) {
    return {rows.by_process, true, rows.by_stream, !rows.by_process && !rows.by_stream};
  }
};

// The parts that the scope does not split by are empty.
struct GpuLane {
  Pid process;
  GpuKey gpu;
  StreamId stream;

  auto operator<=>(const GpuLane&) const = default;
};

struct GpuGap {
  RunTime start;  // If it is not before `end`, there is no gap.
  // After a launch for which no record came, nobody knows whether the GPU was busy. That lasts
  // until work that was launched later starts. This is `end` if nothing is in doubt.
  RunTime in_doubt_from;
  RunTime end;

  bool operator<(const GpuGap& other) const { return start < other.start; }
};

class GpuGaps final : public TraceFact {
 public:
  // Of the operation that is being delivered.
  struct Latest {
    GpuLane lane;
    const Gpu* gpu;  // Null if the scope has no need to know.
    GpuGap gap;      // It starts at RunTime::kEarliest if nothing ran before.
    bool is_first;   // Of this process in the lane.
    // Another rank's work starts at the same instant, and the gap counts as that rank's.
    bool is_other_ranks;
  };

  // Adds up the gaps after the first operation. The scope must have only one lane, since the
  // gaps of several would overlap.
  class IdleClock {
   public:
    struct Reading {
      int64_t certain = 0;
      int64_t in_doubt = 0;  // Also after the last operation, or throughout if there is none.
    };

    explicit IdleClock(const Sorter<GpuGap>& gaps) : gaps_(gaps.Read()) {}
    // `time` must never decrease.
    Reading Until(RunTime time);

   private:
    Sorter<GpuGap>::Reader gaps_;
    Reading passed_;
  };

  GpuGaps(Facts& facts, GpuScope scope);

  const Latest& OfLatest() const { return latest_; }

  // Keeps this trace's gaps, if it is called before the first operation. Clock is then valid at
  // End.
  void Demand();
  IdleClock Clock() const;

  void Begin(const TraceContext& context) override { context_ = &context; }
  void OnUnreportedLaunch(const Call& launch) override;
  void OnOperation(const Operation& operation, const Call* launch) override;
  void End() override;
  void ForgetTrace() override { trace_ = {}; }

 private:
  struct LaneState {
    Coverage busy;
    RunTime from = RunTime::kEarliest;  // As TraceContext::GpuFrom.
    bool has_own_work = false;
    std::map<Name, SharedGpu::Cursor> others;  // By GPU: the work that `busy` does not have yet.

    RunTime FreeSince() const {
      return busy.Empty() ? RunTime::kEarliest : std::max(busy.until, from);
    }
  };
  using Lanes = std::map<GpuLane, LaneState>;
  struct TraceState {
    Lanes lanes;
    Recent<const Label*, std::pair<Lanes::value_type*, const Gpu*>> recent;
    RunTime first_unreported = RunTime::kMax, last_unreported = RunTime::kMin;
    bool is_demanded = false;
    Sorter<GpuGap> gaps;
  };

  RunTime DoubtBefore(const Operation& operation, const Call* launch);
  void AddBusy(LaneState& lane, RunTime in_doubt_from, RunTime start, RunTime end);
  void AddOthersBefore(LaneState& lane, RunTime time);

  GpuScope scope_;
  GpuIds* gpus_;  // Null if the scope has no need to know.
  const TraceContext* context_ = nullptr;
  TraceState trace_;
  Latest latest_{};
};

}  // namespace gpuprof
