#include "viewer-export/derive/range_work.h"

namespace gpuprof {

void GpuWorkByStream::Add(const StreamWork& work) {
  const auto at = std::ranges::lower_bound(streams, work.stream, {}, &StreamWork::stream);
  if (at == streams.end() || at->stream != work.stream) {
    streams.insert(at, work);
  } else {
    at->Add(work);
  }
}

std::vector<const Label*> RangesAround(const Origin& origin) {
  std::vector<const Label*> labels;
  labels.reserve(origin.ranges.size());
  for (const auto& [label, stack] : origin.ranges) labels.push_back(label);
  for (const auto& [label, stack] : origin.operators) {
    const auto is_emitted = [&](const auto& range) { return range.label->name == label->name; };
    if (label->scope == format::Scope::kUserRange &&
        std::ranges::none_of(origin.ranges, is_emitted)) {
      labels.push_back(label);
    }
  }
  return labels;
}

void LaunchedWork::OnOperation(const Operation& operation, const Call* launch) {
  if (!trace_.is_demanded) return;
  const Stream stream{operation.label->device, operation.label->StreamOrDefault()};
  const auto [index, is_new] = trace_.stream_indexes.try_emplace(stream, trace_.streams.size());
  if (is_new) trace_.streams.push_back(stream);
  if (launch == nullptr) return;

  std::optional<Launch>& latest = trace_.latest;
  if (!latest || latest->position != launch->begin || latest->work.stream != index->second) {
    if (latest) trace_.launches.Add(*latest);
    latest = Launch{launch->begin, {{}, index->second}, operation.kind == format::Kind::kKernel};
    trace_.autograd.AddLaunch(*launch);
  }
  const GpuWork work{static_cast<uint64_t>(operation.end - operation.start), operation.start,
                     operation.end};
  latest->work.Add(work);
  if (launch->task != Task::kNone) {
    trace_.has_tasks = true;
    trace_.in_tasks.Add({launch->begin.In(launch->task), {work, index->second}});
  }
}

// Unless they were demanded, they stay unsorted, and so reading them breaks an invariant.
void LaunchedWork::End() {
  if (trace_.latest) trace_.launches.Add(*trace_.latest);
  if (!trace_.is_demanded) return;
  trace_.launches.Sort();
  if (trace_.autograd.MayExist(*context_)) LendAutogradWork();
  if (!trace_.has_tasks) return;
  trace_.launches.ForEach([&](const Launch& launch) { trace_.in_tasks.Add(launch); });
  trace_.launches = std::move(trace_.in_tasks);
  trace_.launches.Sort();
}

// Without a range that says so, the thread that waits is the last with ranges to have launched a
// kernel: backward() begins with one, for the gradient of the loss.
void LaunchedWork::LendAutogradWork() {
  struct ByTime {
    bool operator()(const Launch& a, const Launch& b) const {
      return a.position.time < b.position.time;
    }
  };
  AutogradThreads& autograd = trace_.autograd;
  Sorter<Launch, ByTime> by_time;
  trace_.launches.ForEach([&](const Launch& launch) { by_time.Add(launch); });
  trace_.launches.Clear();
  by_time.Sort();
  AutogradThreads::Sweep identifying(autograd), lending(autograd);
  by_time.ForEach([&](const Launch& launch) { autograd.Identify(launch.position, identifying); });

  std::optional<ThreadSerial> latest;
  by_time.ForEach([&](const Launch& launch) {
    trace_.launches.Add(launch);
    const ThreadSerial thread = launch.position.thread;
    if (!autograd.IsAutograd(thread)) {
      if (launch.is_kernel && autograd.HasRanges(thread)) latest = thread;
      return;
    }
    std::optional<ThreadSerial> waiter = lending.InBackward(launch.position);
    if (!waiter || autograd.IsAutograd(*waiter)) waiter = latest;
    if (waiter) trace_.launches.Add({{*waiter, launch.position.time, UINT64_MAX}, launch.work});
  });
  trace_.launches.Sort();
}

}  // namespace gpuprof
