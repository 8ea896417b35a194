#include "viewer-export/derive/idle_causes.h"

namespace gpuprof {

std::string_view NameOf(IdleCause cause) {
  constexpr std::string_view kNames[] = {"host", "launch_latency", "stream_wait", "other"};
  return kNames[static_cast<size_t>(cause)];
}

std::array<GapPart, 4> IdleGaps::Add(const Lane& lane, const Operation& operation,
                                     const Call* launch, int64_t filled_until) {
  const Label& label = *operation.label;
  int64_t& lane_until = lanes_busy_until_.try_emplace(lane, since_).first->second;
  int64_t& stream_until =
      streams_busy_until_.try_emplace({label.device, label.stream.value_or(0)}, since_)
          .first->second;
  for (; !running_.empty() && running_.top().end <= operation.start; running_.pop()) {
    latest_to_end_ = running_.top();
  }

  const int64_t start = std::max(lane_until, filled_until);
  const int64_t end = std::max(start, unreported_.DoubtBefore(operation, launch));
  std::array<GapPart, 4> parts{GapPart{IdleCause::kOther, start, end}};
  if (launch != nullptr) {
    const int64_t called = std::clamp(launch->Start(), start, end);
    const int64_t returned = std::clamp(launch->end, called, end);
    const GapPart wait = StreamWait(operation, std::max(launch->end, stream_until), returned, end);
    const bool is_prompt = operation.start - wait.end <= kUsualLatency;
    parts = {{{IdleCause::kHost, start, called},
              {IdleCause::kLaunchLatency, called, returned},
              wait,
              {is_prompt ? IdleCause::kLaunchLatency : IdleCause::kOther, wait.end, end}}};
  }

  lane_until = std::max(lane_until, operation.end);
  stream_until = std::max(stream_until, operation.end);
  running_.push({operation.label, operation.correlation, operation.end, operation.kind});
  return parts;
}

GapPart IdleGaps::StreamWait(const Operation& operation, int64_t could_start, int64_t start,
                             int64_t end) const {
  if (operation.waits_are_known) {
    const Awaited& awaited = operation.awaited;
    const int64_t until = awaited.label != nullptr ? std::clamp(awaited.end, start, end) : start;
    return {IdleCause::kStreamWait, start, until, awaited};
  }
  // Work that is held up though launched and first in its stream, and then starts just as another
  // stream's ends, was probably waiting for that.
  const bool seems_to_wait = latest_to_end_.end >= operation.start - kUsualLatency &&
                             latest_to_end_.end > could_start + kUsualLatency;
  return {IdleCause::kStreamWait, start, seems_to_wait ? end : start, latest_to_end_, true};
}

}  // namespace gpuprof
