#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "viewer-export/input/gprof/event_decoder.h"
#include "viewer-export/input/gprof/trace_file.h"

namespace gpuprof {

// The stretches of time in which a process recorded. Without GPROF_CAPTURE or GPROF_DELAY, that is
// one without begin or end.
class Captures {
 public:
  static constexpr int64_t kForEver = 4 * kMaxTime;

  struct Span {
    int64_t begin, end;  // Both belong to it.
    uint64_t number;
    int64_t recorded_before;
  };

  Captures() = default;
  // Looks ahead through the trace, if that has captures.
  explicit Captures(const TraceFile& file);

  bool IsAllTheTime() const { return is_all_the_time_; }
  // In order: the span that holds `time`, if any, and the later ones.
  std::span<const Span> From(int64_t time) const {
    return {std::ranges::lower_bound(spans_, time, {}, &Span::end), spans_.end()};
  }
  // Of that capture or the first later one that is known, or kForEver.
  int64_t BeginOf(uint64_t number) const;
  // The end of the span that holds `time`, or else `time`.
  int64_t EndAround(int64_t time) const;
  int64_t RecordedBetween(int64_t from, int64_t to) const;

  // Calls `use` with the start and end of each part of this stretch that lies in a capture.
  template <typename Use>
  void ForEachPart(int64_t start, int64_t end, Use use) const {
    if (is_all_the_time_) return use(start, end);
    for (const Span& span : From(start)) {
      if (span.begin > end) return;
      const int64_t from = std::max(start, span.begin), to = std::min(end, span.end);
      if (from < to || start == end) use(from, to);
    }
  }

 private:
  int64_t RecordedUntil(int64_t time) const;

  bool is_all_the_time_ = true;
  std::vector<Span> spans_{{-kForEver, kForEver, 1, 0}};
};

}  // namespace gpuprof
