#include "viewer-export/derive/gpu_gaps.h"

namespace gpuprof {

GpuGaps::GpuGaps(Facts& facts, GpuScope scope)
    : scope_(scope),
      gpus_(scope.by_gpu || scope.with_other_processes ? &facts.Get<GpuIds>() : nullptr) {}

void GpuGaps::OnUnreportedLaunch(const Call& launch) {
  trace_.first_unreported = std::min(trace_.first_unreported, launch.Start());
  trace_.last_unreported = launch.Start();
}

// Returns the time from which the gap before the operation is in doubt. The doubt ends with the
// first operation that was launched after every unreported launch.
RunTime GpuGaps::DoubtBefore(const Operation& operation, const Call* launch) {
  RunTime& first = trace_.first_unreported;
  const RunTime doubt = std::min(first, operation.start);
  const RunTime launched = launch != nullptr ? launch->Start() : operation.start;
  first = launched >= trace_.last_unreported ? RunTime::kMax : std::max(first, launched);
  return doubt;
}

void GpuGaps::OnOperation(const Operation& operation, const Call* launch) {
  const Label& label = *operation.label;
  const auto [entry, gpu] = trace_.recent.Get(label.index, &label, [&] {
    const Gpu* own = gpus_ != nullptr ? &gpus_->Of(label.device) : nullptr;
    GpuLane key{};
    if (scope_.by_process) key.process = context_->trace.process.pid;
    if (scope_.by_gpu)
      key.gpu = scope_.by_process ? GpuKey{label.device, own->id} : own->KeyInRank();
    if (scope_.by_stream) key.stream = label.StreamOrDefault();
    const auto found = trace_.lanes.try_emplace(key).first;
    found->second.from = std::max(found->second.from, context_->GpuFrom(label.device));
    return std::pair(&*found, own);
  });
  auto& [key, lane] = *entry;

  bool is_other_ranks = false;
  if (scope_.with_other_processes && gpu->shared != nullptr) {
    const auto [others, is_new] = lane.others.try_emplace(gpu->id, *gpu->shared);
    if (is_new) others->second.Seek(operation.start);
    AddOthersBefore(lane, operation.start);
    const SharedGpu::Period* next = others->second.Front();
    is_other_ranks = next != nullptr && next->start == operation.start &&
                     next->rank != context_->trace.process.rank;
  } else if (!lane.others.empty()) {
    AddOthersBefore(lane, operation.start);
  }

  const RunTime in_doubt_from = DoubtBefore(operation, launch);
  latest_.lane = key;
  latest_.gpu = gpu;
  latest_.gap = {lane.FreeSince(), in_doubt_from, operation.start};
  latest_.is_first = !lane.has_own_work;
  latest_.is_other_ranks = is_other_ranks;
  AddBusy(lane, in_doubt_from, operation.start, operation.end);
  lane.has_own_work = true;
}

void GpuGaps::AddBusy(LaneState& lane, RunTime in_doubt_from, RunTime start, RunTime end) {
  const RunTime free = lane.FreeSince();
  if (trace_.is_demanded && lane.has_own_work && free < start)
    trace_.gaps.Add({free, std::max(in_doubt_from, free), start});
  lane.busy.Add(start, end);
}

// A lane may span several shared GPUs, whose periods must be taken in the order of their starts.
void GpuGaps::AddOthersBefore(LaneState& lane, RunTime time) {
  while (true) {
    SharedGpu::Cursor* earliest = nullptr;
    SharedGpu::Period period{.start = time};
    for (auto& [id, cursor] : lane.others) {
      const SharedGpu::Period* next = cursor.Front();
      if (next == nullptr || next->start >= period.start) continue;
      earliest = &cursor;
      period = *next;
    }
    if (earliest == nullptr) return;
    earliest->Pop();
    AddBusy(lane, period.start, period.start, period.end);
  }
}

void GpuGaps::Demand() {
  if (std::exchange(trace_.is_demanded, true)) return;
  Invariant(trace_.lanes.empty(), "gaps are demanded before the first operation");
  Invariant(!scope_.by_gpu && !scope_.by_stream, "the gaps that are added up do not overlap");
}

void GpuGaps::End() {
  if (!trace_.is_demanded) return;
  RunTime last = RunTime::kEarliest;
  for (auto& [key, lane] : trace_.lanes) {
    AddOthersBefore(lane, RunTime::kMax);
    last = lane.busy.until;
  }
  trace_.gaps.Add({last, last, RunTime::kForEver});
  trace_.gaps.Sort();
}

GpuGaps::IdleClock GpuGaps::Clock() const { return IdleClock(trace_.gaps); }

GpuGaps::IdleClock::Reading GpuGaps::IdleClock::Until(RunTime time) {
  const auto with = [&](const GpuGap& gap) {
    const RunTime end = std::clamp(time, gap.start, gap.end);
    const RunTime doubt = std::min(gap.in_doubt_from, end);
    return Reading{passed_.certain + (doubt - gap.start), passed_.in_doubt + (end - doubt)};
  };
  for (; const GpuGap* gap = gaps_.Front(); gaps_.Pop()) {
    if (gap->end > time) return with(*gap);
    passed_ = with(*gap);
  }
  return passed_;
}

}  // namespace gpuprof
