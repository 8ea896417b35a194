#pragma once

#include "viewer-export/derive/gpu_coverage.h"
#include "viewer-export/derive/graph/dependencies.h"
#include "viewer-export/export/html/chart.h"

namespace gpuprof::html {

// What each GPU and each rank did over time. Each lane is in its own host's time, so that its
// totals are those of the tables; the drift between hosts is far less than a bin.
class ActivityCharts : public Consumer {
 public:
  explicit ActivityCharts(Facts& facts);

  // An array of the charts that are not empty.
  Json ToJson();

 private:
  // Of the GPU's chart. Where work overlaps, the time goes to the first.
  enum Layer : uint8_t { kCompute, kCommunication, kCopy, kUnknown, kOtherRanks, kLayers };

  void Begin(const TraceContext& context) override { rank_ = context.trace.process.rank; }
  void OnCommunication(const Communication& communication) override;
  void OnPolls(const Polls& polls) override;
  void OnSample(const Sample& sample) override;
  void EndRank() override;

  void AddPath();
  void Spread(Chart& chart, RunTime start, RunTime end, double time) const;

  Window window_;
  const GpuCoverage& coverage_;
  Dependencies& dependencies_;
  Chart path_{"path", Raw(PathKind::kUnknown) + 1};
  Chart gpu_{"gpu", kLayers}, mpi_{"mpi", 1}, cpu_{"cpu", 1};
  Rank rank_{};
};

}  // namespace gpuprof::html
