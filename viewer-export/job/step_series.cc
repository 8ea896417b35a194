#include "viewer-export/job/step_series.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace gpuprof {
namespace {

void TakeLatest(std::vector<JobStep>& steps, size_t index, const JobStep& other) {
  if (index >= steps.size()) steps.resize(index + 1);
  steps[index] = {std::max(steps[index].start, other.start), std::max(steps[index].end, other.end)};
}

// A rank may have been killed sooner. But patterns of unlike lengths are not the same loop.
bool AreAlike(const StepShape& a, const StepShape& b) {
  const auto [fewer, more] = std::minmax(a.second, b.second);
  return a.first == b.first && (!a.first.Empty() || more - fewer <= 1 + more / 50);
}

// By how many steps `other` begins later, if each has kept only its last ones.
int64_t ShiftOf(const std::vector<JobStep>& other, const std::vector<JobStep>& main) {
  const auto nearest = [](const std::vector<JobStep>& steps, CommonTime time) {
    const auto distance = [&](const JobStep& step) { return std::abs(step.start - time); };
    return std::ranges::min_element(steps, {}, distance) - steps.begin();
  };
  const CommonTime time = std::min(main.back().start, other.back().start);
  return nearest(main, time) - nearest(other, time);
}

int64_t LowerMedian(std::vector<int64_t> values) {
  const auto middle = values.begin() + (values.size() - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// Six median deviations are four standard ones of a normal spread, and slow steps do not widen
// them.
void FindUsualTime(StepSeries& series) {
  constexpr int64_t kDeviations = 6, kLeastPart = 5;
  std::vector<int64_t> values;
  values.reserve(series.steps.size());
  for (const JobStep& step : series.steps) values.push_back(step.Duration());
  series.median = LowerMedian(values);
  for (int64_t& value : values) value = std::min(std::abs(value - series.median), kMaxDuration);
  series.margin = std::max(series.median / kLeastPart, kDeviations * LowerMedian(values));
  // The first steps can also be short, while a queue fills.
  while (values[series.warm_up] > series.margin) ++series.warm_up;
}

}  // namespace

std::string StepSeries::Describe() const {
  return fmt::format(
      "{} step{} ({})", steps.size(), steps.size() == 1 ? "" : "s",
      marker.Empty() ? "from the pattern of calls" : fmt::format("'{}'", marker.View()));
}

void StepTally::Add(const FoundSteps& rank) {
  const std::vector<StepSpan>& spans = rank.spans.Timed();
  if (spans.empty()) return;
  Group& group = groups_[{rank.marker, spans.size()}];
  ++group.ranks;
  const TraceClock& clock = rank.trace->clock;
  for (size_t i = 0; i < spans.size(); ++i) {
    TakeLatest(group.steps, i, {clock.ToCommon(spans[i].start), clock.ToCommon(spans[i].end)});
  }
  has_flight_recordings_ = has_flight_recordings_ || rank.trace->kept_from.has_value();
}

void StepTally::Merge(const StepTally& other) {
  for (const auto& [shape, theirs] : other.groups_) {
    Group& group = groups_[shape];
    group.ranks += theirs.ranks;
    for (size_t i = 0; i < theirs.steps.size(); ++i) TakeLatest(group.steps, i, theirs.steps[i]);
  }
  has_flight_recordings_ = has_flight_recordings_ || other.has_flight_recordings_;
}

StepSeries StepTally::Resolve() const {
  if (groups_.empty()) return {};
  // A range that only some ranks have says more than the pattern of the others.
  const auto& [main_shape, main] = *std::ranges::max_element(groups_, {}, [](const auto& group) {
    return std::tuple(!group.first.first.Empty(), group.second.ranks, group.first.second);
  });
  std::map<StepShape, int64_t> shifts;
  int64_t earliest = 0;
  for (const auto& [shape, group] : groups_) {
    if (!AreAlike(shape, main_shape)) continue;
    shifts[shape] = has_flight_recordings_ ? ShiftOf(group.steps, main.steps) : 0;
    earliest = std::min(earliest, shifts[shape]);
  }
  StepSeries series{main_shape.first};
  for (const auto& [shape, shift] : shifts) {
    size_t index = series.first_steps[shape] = shift - earliest;
    for (const JobStep& step : groups_.at(shape).steps) TakeLatest(series.steps, index++, step);
  }
  FindUsualTime(series);
  return series;
}

}  // namespace gpuprof
