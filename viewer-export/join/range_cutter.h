// Cuts ranges and operators to the captures and to the window, at a cost that is linear in the
// trace.
//
// A range has a *part* in each capture that it lasts into. A program that leaks a range in every
// capture would have a number of parts that is the square of its length. So a trace has an
// allowance of cuts. Once that is spent, a range is left *whole*: it has one part, from its first
// capture to its last, which says how much of that time lies between captures.
#pragma once

#include <cstdint>

#include "viewer-export/model/captures.h"

namespace gpuprof {

class RangeCutter {
 public:
  static constexpr uint64_t kFreeCuts = 1 << 19, kCutsPerCapture = 128;

  struct Part {
    RunTime from, to;    // Cut to the captures.
    RunTime start, end;  // Cut to the window too.
    int64_t unrecorded;
  };

  RangeCutter(Window window, const Captures& captures)
      : window_(window),
        captures_(captures),
        cuts_left_(kFreeCuts + kCutsPerCapture * captures.From(RunTime::kEarliest).size()) {}

  // Takes from the allowance. After one refusal it refuses every cut.
  bool MayCut(uint64_t cuts) {
    const bool is_allowed = cuts <= cuts_left_;
    cuts_left_ = is_allowed ? cuts_left_ - cuts : 0;
    return is_allowed;
  }

  // The time of this stretch that is in a capture and in the window.
  int64_t Recorded(RunTime from, RunTime to) const {
    return captures_.RecordedBetween(window_.Clamp(from), window_.Clamp(to));
  }

  // Calls `use` with each Part of a range. One that `nests` is cut as its thread goes along, so it
  // spans captures here only if MayCut has refused that.
  template <typename Use>
  void ForEachPart(RunTime first, RunTime last, bool nests, Use use) {
    const auto use_if_in_window = [&](RunTime from, RunTime to, bool is_whole) {
      const RunTime start = window_.Clamp(from), end = window_.Clamp(to);
      if (start == end && !window_.Contains(from)) return;
      left_whole_ += is_whole;
      use(Part{from, to, start, end, is_whole ? (end - start) - Recorded(from, to) : 0});
    };
    if (captures_.IsAllTheTime()) return use_if_in_window(first, last, false);
    const std::span<const Captures::Span> spans = captures_.Overlapping(first, last);
    if (spans.size() > 1 && (nests || !MayCut(spans.size() - 1))) {
      return use_if_in_window(std::max(first, spans.front().begin),
                              std::min(last, spans.back().end), true);
    }
    captures_.ForEachPart(first, last,
                          [&](RunTime from, RunTime to) { use_if_in_window(from, to, false); });
  }

  uint64_t LeftWhole() const { return left_whole_; }

 private:
  Window window_;
  const Captures& captures_;
  uint64_t cuts_left_, left_whole_ = 0;
};

}  // namespace gpuprof
