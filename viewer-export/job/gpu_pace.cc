#include "viewer-export/job/gpu_pace.h"

#include <algorithm>

namespace gpuprof {

// RunTime::kMin for a step that launched nothing that ended by its limit.
std::vector<RunTime> GpuPace::EndsOfWork(std::span<const StepSpan> on_host,
                                         std::span<const RunTime> limits) const {
  std::vector<RunTime> ends(on_host.size(), RunTime::kMin);
  work_.ForEach([&](const Work& work) {
    const std::optional<size_t> step = IndexAround(on_host, work.launched);
    if (step && work.end <= limits[*step]) ends[*step] = std::max(ends[*step], work.end);
  });
  return ends;
}

// Work that outlasts a later step's, as a persistent kernel does, runs beside the steps.
std::vector<RunTime> GpuPace::EndsOfSteps(std::span<const StepSpan> on_host) const {
  std::vector<RunTime> limits(on_host.size(), RunTime::kMax);
  const std::vector<RunTime> ends = EndsOfWork(on_host, limits);
  for (size_t i = ends.size(); i-- > 1;)
    limits[i - 1] = ends[i] != RunTime::kMin ? std::min(limits[i], ends[i]) : limits[i];
  return std::ranges::equal(ends, limits, std::less_equal()) ? ends : EndsOfWork(on_host, limits);
}

void GpuPace::Retime(StepSpans& spans) {
  const std::vector<StepSpan>& on_host = spans.on_host;
  work_.Sort();
  const std::vector<RunTime> ends = EndsOfSteps(on_host);
  const size_t count = std::ranges::find(ends, RunTime::kForEver) - ends.begin();
  size_t ahead = 0;  // The steps whose work goes on for longer after them than they took.
  for (size_t i = 0; i < count; ++i)
    ahead += ends[i] > on_host[i].end + (on_host[i].end - on_host[i].start) ? 1 : 0;
  // A host that waits in every second step is ahead in half of them.
  if (4 * ahead <= count) return;

  spans.on_host.resize(count);
  RunTime reached = RunTime::kMin;
  for (size_t i = 0; i < count; ++i) {
    const RunTime start = std::max(on_host[i].start, reached);
    reached = std::max({start, on_host[i].end, ends[i]});
    spans.on_gpu.push_back({start, reached});
  }
}

}  // namespace gpuprof
