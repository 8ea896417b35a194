// The form in which the dependency graph is kept.
//
// A *lane* is a thread or a stream, and is a chain of *stretches*, each with one cost. Lanes meet
// where one *posts* a key and another *awaits* it at the end of a stretch. That stretch's cost
// covers only the time after the post: the rest is a wait, which follows from the other lane.
// A post that comes after the await is no edge, since the waiter went ahead without it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "viewer-export/derive/graph/cost.h"
#include "viewer-export/model/time.h"

namespace gpuprof {

// Lanes are numbered through all of the graph's parts.
using LaneId = uint32_t;
inline constexpr LaneId kNoLane = UINT32_MAX;

// A hash of all that names a meeting, the same for both of its sides.
enum class MeetingKey : uint64_t {};

enum class Meeting : uint8_t {
  kWithinProcess,
  kGpuWork,           // The end of any of a process's operations.
  kGpuCommunication,  // Likewise, of those that communicate.
  kHelperWork,        // The end of any launch or operator on a process's other threads.
  kSharedGpu,
  kThread,
  kPipe,
  kExit,  // Of any process on a host.
  kMessage,
  kCollective,
};

template <typename... Parts>
MeetingKey KeyOfMeeting(Meeting meeting, Parts... parts) {
  uint64_t hash = Raw(meeting) + 1;
  // A message has six parts, for which a call of std::hash would take several times as long.
  const auto mix = [&](uint64_t part) {
    hash *= 0x9E3779B97F4A7C15;
    hash = (hash ^ hash >> 32) + part;
  };
  (mix(static_cast<uint64_t>(parts)), ...);
  mix(0);
  mix(0);
  return MeetingKey{hash};
}

// For one of a series. Keys of nearby numbers differ only in these bits, which makes them cheap to
// store.
inline constexpr uint64_t kNumberInKey = 0xff;

template <typename... Parts>
MeetingKey KeyOfNumber(uint64_t number, Meeting meeting, Parts... parts) {
  const MeetingKey series = KeyOfMeeting(meeting, number & ~kNumberInKey, parts...);
  return MeetingKey{(Raw(series) & ~kNumberInKey) | (number & kNumberInKey)};
}

struct Edge {
  static constexpr uint32_t kUnknownUses = 0, kLasting = UINT32_MAX;

  MeetingKey key{};
  uint32_t uses = 2;  // By posts and awaits together, after which the key is forgotten.
  bool is_inferred = false;
  bool if_seen = false;  // It holds only if the post came during the wait.
  // The other thread is also taken to need this one to be waiting, as at a barrier.
  bool is_mutual = false;
  bool is_local = false;  // No other process knows the key.
};

struct Stretch {
  static constexpr CostId kSame = UINT32_MAX;

  CostId cost = kSame;
  bool waits = false;        // The lane makes no progress in it that another could have waited for.
  bool is_doubtful = false;  // It only may wait for a lane, so it counts as this one's own time.

  bool operator==(const Stretch&) const = default;
};

struct Node {
  enum class Op : uint8_t {
    kNone,
    kPost,
    kPostAnew,  // Earlier posts of its key no longer count.
    kThreadEnd,
    // The others end a wait, and several may come at one time.
    kAwait,
    // These need no post: they are for wherever the other lane has got to.
    kAwaitThread,
    kAwaitCreator,
    kAwaitRank,  // The key is the rank.
    kHeldBy,     // No edge: the stretch lasts as long as that thread's work does, as for the GIL.
  };
  // The order of nodes with equal times. A lane's own order comes first.
  enum Phase : uint8_t { kFirst, kKernelsAwait, kAddedPost, kAwaits, kAwaitsRank };

  CommonTime time;
  MeetingKey key;
  uint32_t lane;  // Within the process.
  CostId cost;    // Of the stretch that begins here.
  uint32_t uses;
  Op op;
  Phase phase;
  bool waits : 1, is_inferred : 1, if_seen : 1, is_mutual : 1;
  bool has_more : 1;  // The lane's next node awaits something too.
  bool is_local : 1;
  uint16_t unused : 10 = 0;  // Without padding, equal nodes have equal bytes.

  bool ConcernsOtherProcesses() const { return op != Op::kNone && !is_local; }
  bool operator<(const Node& other) const {
    return std::tie(time, phase) < std::tie(other.time, other.phase);
  }
};

struct TimeSpan {
  CommonTime start = CommonTime::kMax, end = CommonTime::kMin;

  bool Empty() const { return end < start; }
  void Add(const TimeSpan& other) {
    start = std::min(start, other.start);
    end = std::max(end, other.end);
  }
};

struct LaneInfo {
  MeetingKey thread{}, creator{};
  CommonTime start{}, end{};
  // A thread may be told to stop by a flag, which leaves no event. That is taken to be so if the
  // wait for its end begins after this time, and it has then held up nobody.
  CommonTime stop_from = CommonTime::kMax;
  bool is_background = false;  // It sleeps again and again, or takes turns at the GIL.
  bool is_stream = false;
  bool leads = false;     // The verdict is about it.
  bool ends_job = false;  // The job is not over until it is.
  bool looks_on = false;  // It does next to nothing between its waits for other threads.
};

// A rank's time from the end of one communication until the start of the next.
struct WorkBetween {
  CommonTime start;
  int64_t duration;
  bool receives, synchronises;  // The second does. A collective also receives.
};

}  // namespace gpuprof
