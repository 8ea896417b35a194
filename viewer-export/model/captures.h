#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "viewer-export/model/trace.h"

namespace gpuprof {

// The stretches of time in which a process recorded. Without GPROF_CAPTURE or GPROF_DELAY, that is
// one without begin or end.
class Captures {
 public:
  struct Span {
    RunTime begin, end;  // Both belong to it.
    uint64_t number;
    int64_t recorded_before;
  };

  Captures() = default;
  explicit Captures(const Trace& trace);

  bool IsAllTheTime() const { return is_all_the_time_; }
  // In order: the span that holds `time`, if any, and the later ones.
  std::span<const Span> From(RunTime time) const {
    return {std::ranges::lower_bound(spans_, time, {}, &Span::end), spans_.end()};
  }
  // The spans that reach beyond `from` and begin before `to`.
  std::span<const Span> Overlapping(RunTime from, RunTime to) const {
    const auto first = std::ranges::upper_bound(spans_, from, {}, &Span::end);
    return {first, std::ranges::lower_bound(first, spans_.end(), to, {}, &Span::begin)};
  }
  // Of that capture or the first later one that is known, or kForEver.
  RunTime BeginOf(uint64_t number) const;
  // The end of the span that holds `time`, or else `time`.
  RunTime EndAround(RunTime time) const;
  int64_t RecordedBetween(RunTime from, RunTime to) const;

  // Calls `use` with the start and end of each part of this stretch that lies in a capture.
  template <typename Use>
  void ForEachPart(RunTime start, RunTime end, Use use) const {
    if (is_all_the_time_) return use(start, end);
    for (const Span& span : From(start)) {
      if (span.begin > end) return;
      const RunTime from = std::max(start, span.begin), to = std::min(end, span.end);
      if (from < to || start == end) use(from, to);
    }
  }

 private:
  int64_t RecordedUntil(RunTime time) const;

  bool is_all_the_time_ = true;
  std::vector<Span> spans_{{RunTime{-Raw(RunTime::kForEver)}, RunTime::kForEver, 1, 0}};
};

}  // namespace gpuprof
