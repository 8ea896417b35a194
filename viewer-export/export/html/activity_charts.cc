#include "viewer-export/export/html/activity_charts.h"

#include <nlohmann/json.hpp>

namespace gpuprof::html {

ActivityCharts::ActivityCharts(Facts& facts)
    : window_(facts.Need({.clocks = true}).reading.window),
      coverage_(facts.Get<GpuCoverage>(GpuScope::OfRows({}))),
      dependencies_(Dependencies::Of(facts).WithSegments()) {
  facts.Attach(*this);
}

// NCCL's kernels are in the GPU's chart.
void ActivityCharts::OnCommunication(const Communication& communication) {
  const Call& call = communication.call;
  if (call.label->api == format::Api::kMpi) mpi_.Add({rank_}, 0, call.Start(), call.end);
}

void ActivityCharts::OnPolls(const Polls& polls) {
  Spread(mpi_, polls.call.Start(), polls.call.end, static_cast<double>(polls.total));
}

void ActivityCharts::OnSample(const Sample& sample) {
  const int64_t time = sample.sampled + sample.unsampled;
  const RunTime earliest = std::max(window_.from, RunTime{});
  Spread(cpu_, std::max(sample.time - time, earliest), sample.time, static_cast<double>(time));
}

void ActivityCharts::Spread(Chart& chart, RunTime start, RunTime end, double time) const {
  end = std::max(end, start + 1);
  if (time > 0) chart.Add({rank_}, 0, start, end, time / static_cast<double>(end - start));
}

// A layer has the time of a state less that of the narrower one below: kernels less compute is
// communication alone, and busy less kernels is transfers alone.
void ActivityCharts::EndRank() {
  coverage_.ForEachStretch(
      [&](Rank rank, const GpuLane& lane, GpuState state, RunTime start, RunTime end) {
        const auto add = [&](Layer layer, double level) {
          gpu_.Add({rank, lane.gpu.number, lane.gpu.id}, layer, start, end, level);
        };
        switch (state) {
          case GpuState::kCompute:
            add(kCompute, 1);
            return add(kCommunication, -1);
          case GpuState::kKernel:
            add(kCommunication, 1);
            return add(kCopy, -1);
          case GpuState::kBusy:
            return add(kCopy, 1);
          case GpuState::kUnreported:
          case GpuState::kBetweenCaptures:
            return add(kUnknown, 1);
          case GpuState::kOtherRanks:
            return add(kOtherRanks, 1);
          case GpuState::kCommunication:
          case GpuState::kCopy:
          case GpuState::kIdle:
            return;
        }
      });
}

// The parts are in the order of their ranks.
void ActivityCharts::AddPath() {
  if (dependencies_.Path().SaysLittle()) return;
  struct ByPart {
    bool operator()(const PathSegment& a, const PathSegment& b) const { return a.part < b.part; }
  };
  Sorter<PathSegment, ByPart> segments;
  dependencies_.Path().ForEachSegment([&](const PathSegment& segment) { segments.Add(segment); });
  const Graph& graph = dependencies_.TheGraph();
  segments.Drain([&](const PathSegment& segment) {
    const PathKind kind = graph.Costs()[segment.cost].kind;
    path_.Add({graph.Parts()[segment.part].rank}, Raw(kind), RunTime{Raw(segment.start)},
              RunTime{Raw(segment.end)});
  });
}

Json ActivityCharts::ToJson() {
  AddPath();
  Json charts = Json::array();
  for (Chart* chart : {&gpu_, &mpi_, &cpu_, &path_}) {
    if (!chart->Empty()) charts.push_back(chart->ToJson());
  }
  return charts;
}

}  // namespace gpuprof::html
