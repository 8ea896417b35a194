// Nobody leaves a synchronising collective before all have come, which bounds the correction from
// both sides. The bounds are wide if a rank is always late, but ranks also tend to leave together.
// So the estimate comes from when they left, and its error from the bounds.
#include "viewer-export/job/clock_bounds.h"

#include <span>
#include <tuple>
#include <utility>

namespace gpuprof {
namespace {

using Slot = ClockBounds::Slot;

constexpr size_t kMostSlots = 4096;
// The rate is taken to be constant over a segment, which needs both of these.
constexpr double kSegmentTime = 10e9;
constexpr size_t kSegmentSlots = 32;

double Median(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + values.size() / 2);
  return values[values.size() / 2];
}

// The lines that pass between the bounds of some slots, and the likeliest of them.
class Segment {
 public:
  Segment(std::span<const Slot> slots, bool are_steered)
      : slots_(slots), origin_(slots[0].likely.time) {
    const auto room = [&](double drift) { return Highest(drift) - Lowest(drift); };
    const double best = Peak(room, -kMostDrift, kMostDrift);
    // No line fits if the rate changed. The bounds then give way, and the error grows as much.
    slack_ = std::max(0.0, -room(best));
    const auto limit = [&](double outside) {
      double inside = best;
      for (int step = 0; step < kSearchSteps; ++step) {
        const double middle = (inside + outside) / 2;
        (room(middle) >= 0 ? inside : outside) = middle;
      }
      return outside;
    };
    least_drift_ = limit(-kMostDrift);
    most_drift_ = limit(kMostDrift);

    drift_ = std::clamp(are_steered ? 0 : LikelyDrift(), least_drift_, most_drift_);
    const double level = MedianOf(slots_, [&](const auto& point) { return Level(point, drift_); });
    level_ = std::min(std::max(level, Lowest(drift_)), Highest(drift_));
  }

  double Start() const { return origin_; }
  double Estimate(double time) const { return level_ + drift_ * (time - origin_); }

  // How far from `correction` the truth at `time` can be.
  double Error(double time, double correction) const {
    const auto above = [&](double drift) {
      return Highest(drift) + drift * (time - origin_) - correction;
    };
    const auto below = [&](double drift) {
      return correction - Lowest(drift) - drift * (time - origin_);
    };
    return slack_ + std::max(above(Peak(above, least_drift_, most_drift_)),
                             below(Peak(below, least_drift_, most_drift_)));
  }

 private:
  // A line is given by its drift and by its level at the origin.
  double Level(const ClockBounds::Point& point, double drift) const {
    return point.correction - drift * (point.time - origin_);
  }
  double Highest(double drift) const {
    double level = Level(slots_[0].upper, drift);
    for (const Slot& slot : slots_) level = std::min(level, Level(slot.upper, drift));
    return level + slack_;
  }
  double Lowest(double drift) const {
    double level = Level(slots_[0].lower, drift);
    for (const Slot& slot : slots_) level = std::max(level, Level(slot.lower, drift));
    return level - slack_;
  }

  template <typename Value>
  static double MedianOf(std::span<const Slot> slots, Value value) {
    std::vector<double> values;
    for (const Slot& slot : slots) values.push_back(value(slot.likely));
    return Median(std::move(values));
  }

  // The median of the slopes between slots that are half the segment apart.
  double LikelyDrift() const {
    std::vector<double> drifts;
    for (size_t i = 0, j = (slots_.size() + 1) / 2; j < slots_.size(); ++i, ++j) {
      const ClockBounds::Point &a = slots_[i].likely, &b = slots_[j].likely;
      if (b.time > a.time) drifts.push_back((b.correction - a.correction) / (b.time - a.time));
    }
    return drifts.empty() ? 0 : Median(std::move(drifts));
  }

  std::span<const Slot> slots_;
  double origin_;
  double slack_ = 0, least_drift_, most_drift_;
  double drift_, level_;
};

std::vector<Segment> Split(std::span<const Slot> slots, bool are_steered) {
  const auto is_enough = [](std::span<const Slot> part) {
    return part.size() >= kSegmentSlots &&
           part.back().likely.time - part.front().likely.time >= kSegmentTime;
  };
  std::vector<Segment> segments;
  for (size_t size = 1; size < slots.size(); ++size) {
    if (!is_enough(slots.first(size)) || !is_enough(slots.subspan(size))) continue;
    segments.emplace_back(slots.first(size), are_steered);
    slots = slots.subspan(std::exchange(size, 0));
  }
  segments.emplace_back(slots, are_steered);
  return segments;
}

}  // namespace

void ClockBounds::Slot::Merge(const Slot& other) {
  const auto order = [](const Point& point) { return std::pair(point.correction, point.time); };
  if (order(other.upper) < order(upper)) upper = other.upper;
  if (order(other.lower) > order(lower)) lower = other.lower;
  if (std::pair(other.doubt, order(other.likely)) < std::pair(doubt, order(likely))) {
    likely = other.likely;
    doubt = other.doubt;
  }
}

void ClockBounds::Add(RunTime start, RunTime end, CommonTime reference_last_start,
                      CommonTime reference_first_end) {
  const auto point = [](RunTime own, CommonTime reference) {
    return Point{static_cast<double>(Raw(own)), static_cast<double>(Raw(reference) - Raw(own))};
  };
  Slot slot{point(start, reference_first_end), point(end, reference_last_start),
            point(end, reference_first_end)};
  slot.doubt = slot.upper.correction - slot.lower.correction;
  Add(slot);
}

void ClockBounds::Add(RunTime time, double likely, std::optional<double> least,
                      std::optional<double> most) {
  constexpr double kFar = 4.0 * ClockFit::kUnbounded;
  const auto at = static_cast<double>(Raw(time));
  Add({{at, most.value_or(kFar)}, {at, least.value_or(-kFar)}, {at, likely}, 0});
}

void ClockBounds::Add(const Slot& slot) {
  slots_.try_emplace(WholeTime(slot.likely.time) >> slot_bits_, slot).first->second.Merge(slot);
  while (slots_.size() > kMostSlots) {
    ++slot_bits_;
    for (const auto& [index, narrow] : std::exchange(slots_, {})) {
      slots_.try_emplace(index >> 1, narrow).first->second.Merge(narrow);
    }
  }
}

ClockFit ClockBounds::Fit(RunTime first, RunTime last, bool are_steered) const {
  std::vector<Slot> slots;
  slots.reserve(slots_.size());
  for (const auto& [index, slot] : slots_) slots.push_back(slot);
  const std::vector<Segment> segments = Split(slots, are_steered);

  ClockFit fit;
  for (size_t i = 0; i <= segments.size(); ++i) {
    const Segment& before = segments[std::max<size_t>(i, 1) - 1];
    const Segment& after = segments[std::min(i, segments.size() - 1)];
    const double time = i == 0 ? std::min<double>(Raw(first), after.Start())
                        : i < segments.size()
                            ? after.Start()
                            : std::max<double>(Raw(last), slots.back().likely.time + 1);
    const double correction = (before.Estimate(time) + after.Estimate(time)) / 2;
    const double error = std::max(before.Error(time, correction), after.Error(time, correction));
    fit.AddKnot(RunTime{WholeTime(time)}, WholeTime(correction));
    fit.error = std::max<int64_t>(fit.error, WholeTime(error) + 2);  // For rounding.
  }
  fit.error = std::min(fit.error, ClockFit::kUnbounded);
  return fit;
}

}  // namespace gpuprof
