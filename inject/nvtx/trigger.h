// GPROF_CAPTURE=nvtx:NAME: a capture is wanted while any range of that name is open.
#pragma once

#include <atomic>
#include <span>
#include <string_view>

#include "inject/python/tasks.h"
#include "inject/session/capture.h"

namespace gpuprof::nvtx::trigger {

// Set in the ids of started ranges that have the name.
inline constexpr uint64_t kId = uint64_t{1} << 62;

inline constinit std::string_view name;  // Empty in other modes.

// A thread's open pushed ranges of that name. Only the outermost of each domain and task is listed.
struct Pushed {
  struct Range {
    uint64_t domain;
    python::Task task;
    int depth;  // Itself, and those open inside it.
  };

  Range* Find(uint64_t domain, python::Task task) {
    for (Range& range : std::span(ranges, count)) {
      if (range.domain == domain && range.task == task) return &range;
    }
    return nullptr;
  }

  size_t count;
  Range ranges[16];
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
inline void NotePush(std::string_view range, uint64_t domain) {
  const bool matches = Matches(range);
  if (pushed.count == 0 && !matches) return;
  const python::Task task = python::TaskOfRange();
  if (Pushed::Range* outer = pushed.Find(domain, task)) return (void)++outer->depth;
  if (!matches || pushed.count == std::size(pushed.ranges)) return;
  pushed.ranges[pushed.count++] = {domain, task, 1};
  BeginTrigger();
}

// Call this after the pop is recorded. `level` is that of the thread, whatever its tasks.
inline void NotePop(uint64_t domain, int level) {
  if (pushed.count == 0) return;
  Pushed::Range* own = pushed.Find(domain, python::TaskOfRange());
  if (own != nullptr) --own->depth;
  for (size_t i = pushed.count; i-- > 0;) {
    if (pushed.ranges[i].domain != domain || (pushed.ranges[i].depth != 0 && level > 0)) continue;
    pushed.ranges[i] = pushed.ranges[--pushed.count];
    EndTrigger();
  }
}

}  // namespace gpuprof::nvtx::trigger
