// What the `nvtx` and `ops` reports share.
#pragma once

#include "viewer-export/derive/grouping.h"
#include "viewer-export/derive/range_starvation.h"
#include "viewer-export/derive/range_work.h"
#include "viewer-export/reports/common/stats.h"

namespace gpuprof {

struct RangeTimes {
  Stats stats;
  uint64_t self = 0;
  uint64_t open = 0;
  GpuTotals gpu;
  Starvation starvation;

  void Merge(const RangeTimes& other) {
    stats.Merge(other.stats);
    self += other.self;
    open += other.open;
    gpu.time += other.gpu.time;
    gpu.span += other.gpu.span;
    starvation.Merge(other.starvation);
  }
  void Carry(Archive& archive) { archive.Members(*this); }
  uint64_t Weight() const { return self; }
  double MeanDepth() const { return starvation.MeanDepth(stats.Count()); }
};

// `Value` derives from RangeTimes.
template <typename Value>
class RangeReport : public GroupedReport<Value> {
 public:
  using GroupedReport<Value>::GroupedReport;

  void Begin(const TraceContext& trace) override {
    GroupedReport<Value>::Begin(trace);
    starvation_.Begin(trace);
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    if (launch != nullptr) work_.AddOperation(operation, *launch);
    starvation_.AddOperation(operation, launch);
    if (operation.origin == nullptr) return;
    const auto [found, is_new] = capturing_rows_.try_emplace(operation.origin);
    if (is_new) found->second = RowsOf(*operation.origin);
    for (RangeTimes* row : found->second) row->gpu.time += operation.end - operation.start;
  }

  void OnUnreportedLaunch(const Call& launch) override { starvation_.AddUnreported(launch); }

  void End() override {
    work_.Finish();
    work_ = {};
    capturing_rows_.clear();
    starvation_.End();
  }

 protected:
  // Those of the ranges in which a graph's node was captured. They get the time of its replays,
  // even if they have no instance in what is read.
  virtual std::vector<RangeTimes*> RowsOf(const Origin& origin) = 0;

  void Add(const Range& range, RangeTimes& row) {
    row.stats.Add(range.end - range.start);
    row.self += range.self;
    row.open += range.open;
    work_.AddRange(range, row.gpu);
    starvation_.AddRange(range, row.starvation);
  }

 private:
  RangeWork work_;
  RangeStarvation starvation_;
  std::unordered_map<const Origin*, std::vector<RangeTimes*>> capturing_rows_;
};

}  // namespace gpuprof
