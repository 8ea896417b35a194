// GPROF_CAPTURE=nvtx:NAME: a capture is wanted while any range of that name is open.
#pragma once

#include <atomic>
#include <string_view>

#include "inject/session/capture.h"

namespace gpuprof::nvtx::trigger {

// Set in the ids of started ranges that have the name.
inline constexpr uint64_t kId = uint64_t{1} << 62;

inline constinit std::string_view name;  // Empty in other modes.

// A thread's open pushed ranges of that name. Only the outermost in each domain is listed.
struct Pushed {
  size_t count;
  struct {
    uint64_t domain;
    int level;
  } ranges[4];
};
inline GPROF_THREAD_LOCAL Pushed pushed{};

// Compares the name as reports show it: without the numbers that PyTorch appends.
inline bool Matches(std::string_view range) {
  if (name.empty() || !range.starts_with(name)) [[likely]] {
    return false;
  }
  range.remove_prefix(name.size());
  return range.empty() || range.starts_with(", seq = ") || range.starts_with(", op_id = ");
}

// Call this before the push is recorded.
inline void NotePush(std::string_view range, uint64_t domain, int level) {
  if (!Matches(range) || pushed.count == std::size(pushed.ranges)) return;
  for (size_t i = 0; i < pushed.count; ++i) {
    if (pushed.ranges[i].domain == domain) return;
  }
  pushed.ranges[pushed.count++] = {domain, level};
  BeginTrigger();
}

// Call this after the pop is recorded.
inline void NotePop(uint64_t domain, int level) {
  for (size_t i = 0; i < pushed.count; ++i) {
    if (pushed.ranges[i].domain != domain || pushed.ranges[i].level != level) continue;
    pushed.ranges[i] = pushed.ranges[--pushed.count];
    return EndTrigger();
  }
}

}  // namespace gpuprof::nvtx::trigger
