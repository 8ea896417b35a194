#include "viewer-export/export/timeline/flame_chart.h"

namespace gpuprof {

void FlameChart::Add(const Sample& sample) {
  if (!sample.HasStack()) return;
  Thread& thread = threads_[sample.tid];
  // A sample stands for the time before it. Jitter of up to a period does not break the chart, but
  // a longer pause, in which the thread slept or was in the kernel, shows as a gap.
  const bool continues = !thread.open.empty() && sample.time - thread.end <= 2 * sample.sampled;
  const RunTime start = continues ? thread.end : std::max(thread.end, sample.time - sample.sampled);
  // Perfetto puts JSON's ends before beginnings of the same time, so an empty slice never ends.
  if (sample.time <= start) return;

  const Stack stack = stacks_.OfSample(sample.stack);
  size_t shared = 0;
  while (continues && shared < std::min(stack.size(), thread.open.size()) &&
         FunctionName(stack[shared]) == thread.open[shared]) {
    ++shared;
  }
  CloseTo(sample.tid, thread, shared);
  for (size_t i = shared; i < stack.size(); ++i) {
    const Name function = thread.open.emplace_back(FunctionName(stack[i]));
    sink_(sample.tid, start, function.Empty() ? Name("[unnamed]") : function);
  }
  thread.end = sample.time;
}

void FlameChart::Finish() {
  for (auto& [tid, thread] : threads_) CloseTo(tid, thread, 0);
}

void FlameChart::CloseTo(Tid tid, Thread& thread, size_t depth) {
  for (; thread.open.size() > depth; thread.open.pop_back()) sink_(tid, thread.end, Name());
}

}  // namespace gpuprof
