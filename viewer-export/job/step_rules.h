// Chooses what marks a step, from how often and how evenly the events of one thread recur.
// docs/reference/steps.md gives the rules in words.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "viewer-export/base/name.h"
#include "viewer-export/model/label.h"
#include "viewer-export/model/time.h"

namespace gpuprof {

// The events of a thread that are alike: ranges of one name, or calls of one name and stack.
struct Recurrence {
  enum class Kind : uint8_t { kRange, kMark, kBlockingCall, kOther };

  // Events come as they end. `index` counts all those of the thread.
  void Add(uint64_t index, RunTime start, RunTime end, int64_t recorded_since_last);

  Name name;
  Kind kind;
  uint64_t count = 0;
  int64_t covered = 0;  // Their durations.
  RunTime first_start{}, last_end{};
  int64_t span = 0;  // The recorded time between those two.

  uint64_t first_index = 0, last_index = 0;
  // A gap is *even* if it holds about as many events as one beside it. Events measure it better
  // than time, which a slow step would upset.
  uint64_t even_events = 0;
  uint64_t uneven_pairs = 0;  // Of gaps in a row.
  int64_t even_time = 0;
  uint64_t first_gap = 0, last_gap = 0, longest_gap = 0;
  int64_t uncounted_time = -1;  // Of the last gap, unless that is known to be even.
};

// A range that torch.profiler or vLLM puts around each step, whatever its numbers.
bool IsProfilerStep(Name range);

// The operator is a block of record_function's. Old files of torch.profiler's do not say so of its
// steps, and give them the line that only opened them.
inline bool IsUsersBlock(const Label& op) {
  return op.scope == format::Scope::kUserRange || IsProfilerStep(op.name);
}

// By how sure it is to be what the user would call a step.
enum class StepEvidence : uint8_t { kPattern, kRange, kNamedRange, kProfilerStep, kChosenByUser };

struct StepMarker {
  StepEvidence evidence;
  size_t opener;  // The recurrence with which a step begins.
  // Of a pattern: one that comes once in a step, and late. The next opener begins the next step.
  size_t anchor = 0;
  RunTime last_end{};  // Of ranges: where the last step ends.
};

// `events` is the number of the thread's events, which took `span`.
std::optional<StepMarker> ChooseStepMarker(std::span<const Recurrence> all, uint64_t events,
                                           int64_t span);

}  // namespace gpuprof
