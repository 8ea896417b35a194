#include "viewer-export/job/gpu_pace.h"

#include <algorithm>

namespace gpuprof {

// RunTime::kMin for a step that launched nothing.
std::vector<RunTime> GpuPace::EndsOfWork(std::span<const StepSpan> on_host) {
  std::vector<RunTime> ends(on_host.size(), RunTime::kMin);
  work_.Sort();
  size_t step = 0;  // Most work is of the same one as the work before it.
  work_.ForEach([&](const Work& work) {
    const auto is_of_step = [&] {
      return step < on_host.size() && on_host[step].start <= work.launched &&
             work.launched < on_host[step].end;
    };
    if (!is_of_step()) step = FirstAfter(on_host, work.launched);
    if (is_of_step()) ends[step] = std::max(ends[step], work.end);
  });
  // Work that outlasts a later step's, as a persistent kernel does, runs beside the steps.
  RunTime later = RunTime::kMax;
  for (auto end = ends.rbegin(); end != ends.rend(); ++end) {
    if (*end != RunTime::kMin) later = *end = std::min(*end, later);
  }
  return ends;
}

void GpuPace::Retime(StepSpans& spans) {
  const std::vector<StepSpan>& on_host = spans.on_host;
  const std::vector<RunTime> ends = EndsOfWork(on_host);
  const size_t whole = std::ranges::find(ends, RunTime::kForEver) - ends.begin();
  size_t ahead = 0;  // The steps whose work goes on for longer after them than they took.
  for (size_t i = 0; i < whole; ++i)
    ahead += ends[i] > on_host[i].end + (on_host[i].end - on_host[i].start) ? 1 : 0;
  // A host that waits in every second step is ahead in half of them.
  if (4 * ahead <= whole) return;

  spans.on_host.resize(whole);
  RunTime reached = RunTime::kMin;
  for (size_t i = 0; i < whole; ++i) {
    const RunTime start = std::max(on_host[i].start, reached);
    reached = std::max({start, on_host[i].end, ends[i]});
    spans.on_gpu.push_back({start, reached});
  }
}

}  // namespace gpuprof
