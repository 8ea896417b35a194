#include "viewer-export/export/html/activity.h"

#include <array>
#include <tuple>

#include "viewer-export/export/html/json.h"
#include "viewer-export/read/operation_names.h"

namespace gpuprof::html {

bool Activity::Work::operator<(const Work& other) const {
  return std::tie(device, start, in_doubt_from) <
         std::tie(other.device, other.start, other.in_doubt_from);
}

void Activity::Begin(const TraceContext& trace) {
  rank_ = trace.file.process.rank;
  captures_.push_back(trace.captures);
  unreported_ = {};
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
  const Layer layer = operation.kind != format::Kind::kKernel ? kTransfer
                      : IsCommunication(operation)            ? kCommunication
                                                              : kCompute;
  work_.Add({operation.label->device, layer, unreported_.DoubtBefore(operation, launch),
             operation.start, operation.end, captures_.back().get()});
}

void Activity::EndRank() {
  std::optional<uint32_t> device;
  // For each layer, how far the work of it and of those before it reaches.
  std::array<int64_t, kUnknown> covered{};
  work_.Drain([&](const Work& work) {
    if (std::exchange(device, work.device) != work.device) covered.fill(work.start);
    MarkUnknown(covered[kTransfer], work);
    for (size_t layer = work.layer; layer < kUnknown; ++layer) {
      // What a layer newly covers is taken from the next, which covers it too.
      const int64_t start = std::max(work.start, covered[layer]);
      gpu_.Add({rank_, device}, layer, start, work.end);
      if (layer != kTransfer) gpu_.Add({rank_, device}, layer + 1, start, work.end, -1);
      covered[layer] = std::max(covered[layer], work.end);
    }
  });
  captures_.clear();
}

// Only that part of a gap is idle which was recorded, and which no lost launch puts in doubt.
void Activity::MarkUnknown(int64_t gap_start, const Work& next) {
  if (next.start <= gap_start) return;
  const Chart::Source source{rank_, next.device};
  int64_t known_until = gap_start;
  const auto skip_idle = [&](int64_t start, int64_t end) {
    gpu_.Add(source, kUnknown, known_until, start);
    known_until = end;
  };
  next.captures->ForEachPart(gap_start, std::max(gap_start, next.in_doubt_from), skip_idle);
  gpu_.Add(source, kUnknown, known_until, next.start);
}

void Activity::Write(Output& output) {
  std::vector<Chart*> charts{&gpu_, &mpi_, &cpu_};
  std::erase_if(charts, [](const Chart* chart) { return chart->Empty(); });
  WriteArray(charts, output, [&](Chart* chart) { chart->Write(output); });
}

}  // namespace gpuprof::html
