#include "viewer-export/derive/idle_causes.h"

namespace gpuprof {

std::array<GapPart, 4> IdleCauses::Add(const GpuGap& gap, RunTime stream_free,
                                       const Operation& operation, const Call* launch) {
  for (; !running_.empty() && running_.top().end <= operation.start; running_.pop()) {
    latest_to_end_ = running_.top();
  }

  const RunTime start = gap.start, end = std::max(start, gap.in_doubt_from);
  std::array<GapPart, 4> parts{GapPart{IdleCause::kOther, start, end}};
  if (launch != nullptr) {
    const RunTime called = std::clamp(launch->Start(), start, end);
    const RunTime returned = std::clamp(launch->end, called, end);
    const GapPart wait = StreamWait(operation, std::max(launch->end, stream_free), returned, end);
    const bool is_prompt = operation.start - wait.end <= kUsualLatency;
    parts = {{{IdleCause::kHost, start, called},
              {IdleCause::kLaunchLatency, called, returned},
              wait,
              {is_prompt ? IdleCause::kLaunchLatency : IdleCause::kOther, wait.end, end}}};
  }

  running_.push({operation.label, operation.correlation, operation.end, operation.kind});
  return parts;
}

GapPart IdleCauses::StreamWait(const Operation& operation, RunTime could_start, RunTime start,
                               RunTime end) const {
  if (operation.waits_are_known) {
    const Awaited& awaited = operation.awaited;
    const RunTime until = awaited.label != nullptr ? std::clamp(awaited.end, start, end) : start;
    return {IdleCause::kStreamWait, start, until, awaited};
  }
  // Work that is held up though launched and first in its stream, and then starts just as another
  // stream's ends, was probably waiting for that.
  const bool seems_to_wait = latest_to_end_.end >= operation.start - kUsualLatency &&
                             latest_to_end_.end > could_start + kUsualLatency;
  return {IdleCause::kStreamWait, start, seems_to_wait ? end : start, latest_to_end_, true};
}

std::string_view CauseName(IdleCause cause) {
  switch (cause) {
    case IdleCause::kHost:
      return "host";
    case IdleCause::kLaunchLatency:
      return "launch_latency";
    case IdleCause::kStreamWait:
      return "stream_wait";
    case IdleCause::kOther:
      break;
  }
  return "other";
}

}  // namespace gpuprof
