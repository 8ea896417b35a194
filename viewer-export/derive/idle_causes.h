// Splits the time before each GPU operation of one trace by why nothing ran.
#pragma once

#include <array>
#include <cstdint>
#include <queue>
#include <string_view>
#include <utility>
#include <vector>

#include "viewer-export/derive/gpu_gaps.h"

namespace gpuprof {

enum class IdleCause : uint8_t { kHost, kLaunchLatency, kStreamWait, kOther };

struct GapPart {
  IdleCause cause;
  RunTime start, end;
  Awaited awaited{};         // For kStreamWait.
  bool is_inferred = false;  // That it waited for this is a guess.

  bool Empty() const { return end <= start; }
};

// Takes the operations as they are read.
class IdleCauses {
 public:
  // The longest that a GPU should take to start work that it is free to start.
  static constexpr int64_t kUsualLatency = 30'000;

  // The parts of the gap that the operation ends, in order of time. Any of them may be empty. Its
  // own stream has been free since `stream_free`.
  std::array<GapPart, 4> Add(const GpuGap& gap, RunTime stream_free, const Operation& operation,
                             const Call* launch);

 private:
  struct EndsLater {
    bool operator()(const Awaited& a, const Awaited& b) const { return a.end > b.end; }
  };

  // The part of the time after the launch's return in which the operation waited for another
  // stream.
  GapPart StreamWait(const Operation& operation, RunTime could_start, RunTime start,
                     RunTime end) const;

  std::priority_queue<Awaited, std::vector<Awaited>, EndsLater> running_;
  Awaited latest_to_end_;  // Of the operations that have ended, on any stream.
};

// As the `cause` column has it.
std::string_view CauseName(IdleCause cause);

}  // namespace gpuprof
