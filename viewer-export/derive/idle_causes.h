// Splits the time before each GPU operation of one trace by why nothing ran.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <queue>
#include <string_view>
#include <utility>
#include <vector>

#include "viewer-export/derive/gpu_lanes.h"

namespace gpuprof {

enum class IdleCause : uint8_t { kHost, kLaunchLatency, kStreamWait, kOther };

// "host", "launch_latency", "stream_wait" or "other".
std::string_view NameOf(IdleCause cause);

// In `waited_for`, the first of these follows the operation's name, and the second ends a guess.
inline constexpr std::string_view kStreamMark = " on stream ", kInferredMark = " (inferred)";

struct GapPart {
  IdleCause cause;
  int64_t start, end;
  Awaited awaited{};         // For kStreamWait.
  bool is_inferred = false;  // That it waited for this is a guess.

  bool Empty() const { return end <= start; }
};

// Takes operations and unreported launches as they are read.
class IdleGaps {
 public:
  // The longest that a GPU should take to start work that it is free to start.
  static constexpr int64_t kUsualLatency = 30'000;

  // A lane's first gap begins at `since`.
  explicit IdleGaps(int64_t since = 0) : since_(since) {}

  void AddUnreported(const Call& launch) { unreported_.Add(launch); }
  // The gap in `lane` that the operation ends, in order of time. Any of the parts may be empty.
  // It starts no earlier than `filled_until`, before which other processes account for the time.
  std::array<GapPart, 4> Add(const Lane& lane, const Operation& operation, const Call* launch,
                             int64_t filled_until = INT64_MIN);

 private:
  struct EndsLater {
    bool operator()(const Awaited& a, const Awaited& b) const { return a.end > b.end; }
  };

  // The part of the time after the launch's return in which the operation waited for another
  // stream.
  GapPart StreamWait(const Operation& operation, int64_t could_start, int64_t start,
                     int64_t end) const;

  int64_t since_;
  UnreportedWork unreported_;
  std::map<Lane, int64_t> lanes_busy_until_;
  std::map<std::pair<uint32_t, uint32_t>, int64_t> streams_busy_until_;
  std::priority_queue<Awaited, std::vector<Awaited>, EndsLater> running_;
  Awaited latest_to_end_;  // Of the operations that have ended, on any stream.
};

}  // namespace gpuprof
