#pragma once

#include <memory>
#include <vector>

#include "viewer-export/derive/gpu_lanes.h"
#include "viewer-export/export/html/chart.h"
#include "viewer-export/base/sorter.h"

namespace gpuprof::html {

// What each GPU and each rank did over time. A GPU's time is divided as in the `gpu` report.
class Activity : public Observer {
 public:
  explicit Activity(Window window) : window_(window) {}

  // An array of the charts that are not empty.
  void Write(Output& output);

 private:
  // Of the GPU's chart. Where work overlaps, the time goes to the first.
  enum Layer : uint8_t { kCompute, kCommunication, kTransfer, kUnknown, kOtherRanks, kLayers };

  struct Work {
    GpuKey gpu;
    const SharedGpu* shared;
    Layer layer;
    int64_t in_doubt_from, start, end;
    const Captures* captures;

    bool operator<(const Work& other) const;
  };

  void Begin(const TraceContext& trace) override;
  void OnCommunication(const Communication& communication) override;
  void OnPolls(const Polls& polls) override;
  void OnSample(const Sample& sample) override;
  void OnUnreportedLaunch(const Call& launch) override { unreported_.Add(launch); }
  void OnOperation(const Operation& operation, const Call* launch) override;
  void EndRank() override;

  void Spread(Chart& chart, int64_t start, int64_t end, double time) const;
  Chart::Source SourceOf(const Work& work) const { return {rank_, work.gpu.number, work.gpu.id}; }
  void MarkGap(int64_t gap_start, const Work& next);
  void MarkPart(const Work& next, int64_t start, int64_t end, bool is_known);

  Window window_;
  Chart gpu_{"gpu", kLayers}, mpi_{"mpi", 1}, cpu_{"cpu", 1};

  uint32_t rank_ = 0;
  UnreportedWork unreported_;
  ProcessGpus gpus_;
  std::optional<SharedGpu::Cursor> all_work_;  // On the GPU that is being drawn, if it is shared.
  Sorter<Work> work_;
  std::vector<std::shared_ptr<const Captures>> captures_;  // Of the rank's processes.
};

}  // namespace gpuprof::html
