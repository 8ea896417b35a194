// A *poll* is a call that returns at once, such as MPI_Test or cudaEventQuery. Programs spin on
// these, so the polls that found nothing are merged: a *fold* is one event for all of a thread's
// polls from one call site in a tenth of a second.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "inject/session/source_hooks.h"

namespace gpuprof {

extern const SourceHooks kPollHooks;

struct PollSite {
  std::string_view name;  // Must last for ever.
  format::Api api;
  const void* caller;  // Null if it is not known.
};

// The times of one poll or several, in ticks.
struct PollTimes {
  uint64_t count, first, last, total, shortest, longest;

  static PollTimes Of(uint64_t began, uint64_t ended) {
    const uint64_t duration = ended - std::min(began, ended);
    return {1, began, ended, duration, duration, duration};
  }
  void Add(const PollTimes& later) {
    if (count == 0) {
      *this = later;
      return;
    }
    count += later.count;
    last = later.last;
    total += later.total;
    shortest = std::min(shortest, later.shortest);
    longest = std::max(longest, later.longest);
  }
};

// Call this from inside a poll, since a new fold takes the caller's stack.
void AddPolls(const PollSite& site, const PollTimes& times);

// Records the calling thread's folds. Async-signal-safe.
void FlushPolls();

// The length of a tick, as measured since the process started. This reads the clocks, so keep the
// result.
double NsPerTick();

}  // namespace gpuprof
