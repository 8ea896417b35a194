#include "viewer-export/analysis/idle_gaps.h"

namespace gpuprof {

std::string_view NameOf(IdleCause cause) {
  constexpr std::string_view kNames[] = {"host", "launch_latency", "stream_wait", "other"};
  return kNames[static_cast<size_t>(cause)];
}

std::array<GapPart, 3> IdleGaps::Add(const Lane& lane, const Operation& operation,
                                     const Call* launch) {
  const Label& label = *operation.label;
  int64_t& lane_until = lanes_busy_until_.try_emplace(lane, since_).first->second;
  int64_t& stream_until =
      streams_busy_until_.try_emplace({label.device, label.stream.value_or(0)}, since_)
          .first->second;
  for (; !running_until_.empty() && running_until_.top() <= operation.start; running_until_.pop()) {
    latest_end_ = running_until_.top();
  }

  const int64_t start = lane_until;
  const int64_t end = std::max(start, unreported_.DoubtBefore(operation, launch));
  std::array<GapPart, 3> parts{GapPart{IdleCause::kOther, start, end}};
  if (launch != nullptr) {
    const int64_t called = std::clamp(launch->Start(), start, end);
    const int64_t returned = std::clamp(launch->end, called, end);
    const IdleCause rest = WhyNotStarted(operation, std::max(launch->end, stream_until), returned);
    parts = {{{IdleCause::kHost, start, called},
              {IdleCause::kLaunchLatency, called, returned},
              {rest, returned, end}}};
  }

  lane_until = std::max(lane_until, operation.end);
  stream_until = std::max(stream_until, operation.end);
  running_until_.push(operation.end);
  return parts;
}

// Traces do not say which events a stream waits for. But work that is held up though launched and
// first in its stream, and then starts just as another stream's ends, was waiting for that.
IdleCause IdleGaps::WhyNotStarted(const Operation& operation, int64_t could_start,
                                  int64_t idle_since) {
  const bool follows_another = latest_end_ >= operation.start - kUsualLatency;
  if (follows_another && latest_end_ > could_start + kUsualLatency) return IdleCause::kStreamWait;
  return operation.start - idle_since <= kUsualLatency ? IdleCause::kLaunchLatency
                                                       : IdleCause::kOther;
}

}  // namespace gpuprof
