#include "viewer-export/export/html/activity.h"

#include <array>
#include <tuple>

#include "viewer-export/export/html/json.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof::html {

bool Activity::Work::operator<(const Work& other) const {
  return std::tie(gpu, start, in_doubt_from) <
         std::tie(other.gpu, other.start, other.in_doubt_from);
}

void Activity::Begin(const TraceContext& trace) {
  rank_ = trace.file.process.rank;
  captures_.push_back(trace.captures);
  unreported_ = {};
  gpus_ = ProcessGpus(trace);
}

void Activity::OnCommunication(const Communication& communication) {
  // NCCL's kernels are in the GPU's chart.
  const Call& call = communication.call;
  if (call.label->name.View().starts_with("MPI")) mpi_.Add({rank_}, 0, call.Start(), call.end);
}

void Activity::OnPolls(const Polls& polls) {
  Spread(mpi_, polls.call.Start(), polls.call.end, static_cast<double>(polls.total));
}

void Activity::OnSample(const Sample& sample) {
  const int64_t time = sample.sampled + sample.unsampled;
  const int64_t earliest = std::max<int64_t>(window_.from, 0);
  Spread(cpu_, std::max(sample.time - time, earliest), sample.time, static_cast<double>(time));
}

void Activity::Spread(Chart& chart, int64_t start, int64_t end, double time) const {
  end = std::max(end, start + 1);
  if (time > 0) chart.Add({rank_}, 0, start, end, time / static_cast<double>(end - start));
}

void Activity::OnOperation(const Operation& operation, const Call* launch) {
  const Layer layer = IsTransfer(operation)        ? kTransfer
                      : IsCommunication(operation) ? kCommunication
                                                   : kCompute;
  const Gpu& gpu = gpus_.Of(operation.label->device);
  work_.Add({gpu.KeyInRank(), gpu.shared, layer, unreported_.DoubtBefore(operation, launch),
             operation.start, operation.end, captures_.back().get()});
}

void Activity::EndRank() {
  std::optional<GpuKey> gpu;
  // For each layer, how far the work of it and of those before it reaches.
  std::array<int64_t, kUnknown> covered{};
  work_.Drain([&](const Work& work) {
    if (std::exchange(gpu, work.gpu) != work.gpu) {
      covered.fill(work.start);
      all_work_.reset();
      if (work.shared != nullptr) all_work_.emplace(*work.shared);
    }
    MarkGap(covered[kTransfer], work);
    for (size_t layer = work.layer; layer < kUnknown; ++layer) {
      // What a layer newly covers is taken from the next, which covers it too.
      const int64_t start = std::max(work.start, covered[layer]);
      gpu_.Add(SourceOf(work), layer, start, work.end);
      if (layer != kTransfer) gpu_.Add(SourceOf(work), layer + 1, start, work.end, -1);
      covered[layer] = std::max(covered[layer], work.end);
    }
  });
  captures_.clear();
}

// Only that part of a gap is idle which was recorded, and which no lost launch puts in doubt.
void Activity::MarkGap(int64_t gap_start, const Work& next) {
  if (next.start <= gap_start) return;
  int64_t recorded_until = gap_start;
  next.captures->ForEachPart(gap_start, next.start, [&](int64_t start, int64_t end) {
    gpu_.Add(SourceOf(next), kUnknown, recorded_until, start);
    const int64_t doubt = std::clamp(next.in_doubt_from, start, end);
    MarkPart(next, start, doubt, true);
    MarkPart(next, doubt, end, false);
    recorded_until = end;
  });
  gpu_.Add(SourceOf(next), kUnknown, recorded_until, next.start);
}

// Draws what other ranks ran in a part of a gap, and the rest of it as unknown unless `is_known`.
void Activity::MarkPart(const Work& next, int64_t start, int64_t end, bool is_known) {
  if (all_work_ && start < end) {
    for (size_t i = std::max<size_t>(all_work_->CountBefore(start), 1) - 1;; ++i) {
      const SharedGpu::Period* period = all_work_->At(i);
      if (period == nullptr || period->start >= end) break;
      const int64_t from = std::max(period->start, start), to = std::min(period->end, end);
      if (from >= to) continue;
      if (!is_known) gpu_.Add(SourceOf(next), kUnknown, start, from);
      gpu_.Add(SourceOf(next), kOtherRanks, from, to);
      start = to;
    }
  }
  if (!is_known) gpu_.Add(SourceOf(next), kUnknown, start, end);
}

void Activity::Write(Output& output) {
  std::vector<Chart*> charts{&gpu_, &mpi_, &cpu_};
  std::erase_if(charts, [](const Chart* chart) { return chart->Empty(); });
  WriteArray(charts, output, [&](Chart* chart) { chart->Write(output); });
}

}  // namespace gpuprof::html
