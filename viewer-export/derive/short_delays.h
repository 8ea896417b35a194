// Says where a thread computed for longer than usual, when that delay is worth only a few samples.
//
// Those may as well fall into the usual work. So each line is weighed by how much more likely the
// samples are if the delay was there, and by how often the thread's other delays were.
#pragma once

#include <cstdint>
#include <map>

namespace gpuprof {

class ShortDelays {
 public:
  using Line = uint64_t;
  struct Delay {
    int64_t extra = 0, period = 0;     // Of the samples.
    std::map<Line, uint64_t> samples;  // Of the whole step.

    bool IsShort() const { return extra < 4 * period; }
  };

  // `usual` is each line's sampled time in all of so many steps.
  ShortDelays(std::map<Line, int64_t> usual, int64_t steps);

  int64_t UsualTime() const { return usual_total_ / steps_; }
  // Takes it as evidence for the others.
  void Add(const Delay& delay);
  // After the last Add.
  void FindSuspects();
  // The part of it that each line is expected to have. No sample tells where the rest is.
  std::map<Line, int64_t> ShareOut(const Delay& delay, bool was_added) const;

 private:
  double UsualOf(Line line) const;

  std::map<Line, int64_t> usual_;
  int64_t usual_total_ = 0, steps_;
  // Of the delays that were added.
  std::map<Line, uint64_t> samples_;  // In the end, only those of the suspects.
  double rates_ = 0;                  // In samples per nanosecond.
};

}  // namespace gpuprof
