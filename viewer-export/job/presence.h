// How a thread came to an MPI call: by polling, or after some time outside MPI.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "viewer-export/model/joined_events.h"
#include "viewer-export/model/trace_clock.h"

namespace gpuprof {

// Ranks that come within this of each other are on time.
inline constexpr int64_t kJitter = 50'000;

// A time that a thread spent outside MPI. Most MPIs move nothing for a rank while it is away.
struct Absence {
  CommonTime left{}, back{};

  bool Exists() const { return left != back; }
  // For how long it held up another rank's call that needed it from `start` to `end`. A transfer
  // may also have run by itself all along, so the call must have ended soon after the return.
  uint64_t HoldUp(CommonTime start, CommonTime end) const {
    if (!Exists() || back <= start || back > end) return 0;
    const int64_t time = back - std::max(start, left);
    return end - back <= time / 2 ? time : 0;
  }
};

// Follows the MPI calls and polls of one thread, in order.
class Presence {
 public:
  struct Approach {
    RunTime since;    // When the loop of polls began that the call ends, or else the call itself.
    Absence absence;  // The thread's latest.
    bool has_just_returned = false;  // This is its first call since then.
    bool goes_on = false;            // It is one more poll of the loop.
  };

  // Returns whether they belong to the same loop as the previous polls.
  bool AddPolls(const Call& polls, const TraceClock& clock);
  Approach AddCall(const Communication& communication, const TraceClock& clock);

 private:
  // Returns whether it continues a loop.
  bool Enter(const Call& call, const TraceClock& clock);

  std::optional<RunTime> left_at_, loop_start_;
  Name latest_poll_;
  Absence absence_;
  bool has_just_returned_ = false;
};

}  // namespace gpuprof
