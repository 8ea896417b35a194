// Finds which processes were in one group. MPI's worlds and some of PyTorch's groups have no id
// that tells one job's from another's, so there the ranks, run ids and lifetimes must.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "viewer-export/model/trace.h"

namespace gpuprof {

// Ranks that never wait for each other can finish before the launcher has started the last one.
inline constexpr uint64_t kLaunchSlackNs = 1'000'000'000;

inline uint64_t WallStart(const Trace& trace) {
  return trace.process.OnWallClock(trace.process.started_at);
}
inline uint64_t WallEnd(const Trace& trace) { return trace.process.OnWallClock(trace.LastSeen()); }

struct Member {
  Trace* trace;
  format::Membership membership;
  // Once processes are placed, the first rank of its world. It keeps apart the groups of two
  // worlds.
  int64_t world = 0;
};

// The members of one group that have a trace.
struct Circle {
  format::Membership membership;       // Of any of them.
  std::map<uint32_t, Trace*> members;  // By their ranks in it. Never empty.
  int64_t world;
  uint64_t start, end;  // On the wall clock.

  Trace& Leader() const { return *members.begin()->second; }
  bool IsComplete() const { return members.size() == membership.size; }
  bool Overlaps(const Circle& other) const { return start <= other.end && other.start <= end; }
};

// The oldest first.
std::vector<Circle> FindCircles(std::vector<Member> members);

}  // namespace gpuprof
