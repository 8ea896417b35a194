// Folds a thread's polls that found nothing, by call site, into one event for each tenth of a
// second. MPI's tests and probes, and CUDA's queries, both come here.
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

// Of one poll or several, in ticks.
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

// From inside a poll, whose stack a new fold takes.
void AddPolls(const PollSite& site, const PollTimes& times);

// Records what the calling thread holds. Async-signal-safe.
void FlushPolls();

// As measured since the process started. It reads the clocks, so keep the result.
double NsPerTick();

}  // namespace gpuprof
