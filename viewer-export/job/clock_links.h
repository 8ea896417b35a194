// What the transfers between hosts say about their clocks: nothing is received before it is sent.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "viewer-export/base/team.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

// A call on one clock began before a call on another returned.
struct Precedence {
  RunTime before, after;
  int64_t took = 0;         // The duration of the second call.
  uint8_t size = 0;         // How many bits the number of that call's bytes has.
  bool is_meeting = false;  // The first call was the last to come to a synchronising collective.
  bool is_sole = false;     // The second call completed nothing else.

  // The second clock's correction exceeds the first's by at least this.
  int64_t Lead() const { return before - after; }
  auto operator<=>(const Precedence&) const = default;
};

// The precedence with the greatest lead in each stretch of time. The stretches widen to keep their
// number bounded, and the result does not depend on the order of adding.
struct Tightest {
  std::vector<Precedence> points;  // By `after`.
  int stretch_bits = 16;

  void Add(const Precedence& point, size_t most_points);
  void Merge(const Tightest& other, size_t most_points);
};

// From one clock to another.
struct ClockLink {
  Tightest all;
  Tightest long_calls;  // Where the second call may have waited for the first.
};

struct ClockLinks {
  // A trace's times, with `fit` applied if there is one, are on the clock of its `node`.
  struct Source {
    const Trace* trace;
    uint32_t node;
    const ClockFit* fit;
  };
  // No message is taken to be slower at its quickest than this, and then kSlowestNsPerByte.
  static constexpr int64_t kSlowestLatency = 100'000, kSlowestNsPerByte = 10;

  // Reads the transfers of `sources`. Every member of the team gets the result.
  static ClockLinks Find(std::span<const Source> sources, uint32_t nodes, Team& team);

  // How long the second call of a precedence takes if it need not wait.
  int64_t Transit(const Precedence& point) const;
  // Whether that call lasted until its last peer came, and so returned a transit later.
  bool Waited(const Precedence& point) const;
  void Merge(const ClockLinks& other);

  size_t most_points = 0;                                  // Of each Tightest.
  std::map<std::pair<uint32_t, uint32_t>, ClockLink> all;  // By first and second node.
  std::map<std::pair<bool, uint8_t>, int64_t> quickest;    // By `is_meeting` and `size`.
  // For each node, the time in transfers of its process that has the least.
  std::map<uint32_t, int64_t> least_time;
};

}  // namespace gpuprof
