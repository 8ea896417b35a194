#include "viewer-export/derive/step_excess.h"

#include <ranges>

namespace gpuprof {

StepExcesses::StepExcesses(Facts& facts, size_t stack_depth)
    : job_(facts.Need({.steps = true})),
      steps_(facts.Get<StepTimes>()),
      activity_(facts.Get<ThreadActivity>()),
      communication_(facts.Get<CommunicationKernels>()),
      sites_(facts.Get<Sites>(stack_depth)),
      places_(facts, stack_depth) {}

bool StepExcesses::IsUsual(uint64_t step) const {
  const StepSeries& series = job_.steps->Series();
  return step >= series.warm_up && !series.IsSlow(step);
}

void StepExcesses::Begin(const TraceContext& context) {
  context_ = &context;
  const Process& process = context.trace.process;
  const RankSteps& own = steps_.OfRank();
  if (own.tid && (own.pid != process.pid || own.started_at != process.started_at)) return;
  const auto numbers = std::views::iota(own.first, own.first + own.spans.on_host.size());
  if (std::ranges::all_of(numbers, [&](uint64_t step) { return IsUsual(step); })) return;
  trace_.tid = own.tid.value_or(MainThreadOf(process.pid));
  activity_.Demand();
}

uint64_t StepExcesses::NumberOf(const Spot& spot) {
  const auto [found, is_new] = trace_.numbers.try_emplace(spot, trace_.spots.size());
  if (is_new) {
    trace_.spots.push_back(spot);
    trace_.usual.push_back(0);
  }
  return found->second;
}

void StepExcesses::Add(uint64_t step, const Spot& spot, const Time& time) {
  const uint64_t number = NumberOf(spot);
  if (IsUsual(step)) {
    trace_.usual[number] += time.time;
  } else {
    trace_.unusual.Add({step, number}, time);
  }
}

// A collective's kernel is long on the ranks that were early, so it explains nothing.
void StepExcesses::OnOperation(const Operation& operation, const Call* launch) {
  if (!trace_.tid || communication_.Has(operation)) return;
  const uint64_t step = steps_.At(launch != nullptr ? launch->Start() : operation.start);
  if (step == StepTimes::kNoStep) return;
  const Place& place = sites_.Of(Subject::Of(operation, launch));
  Add(step, {ActivityPlace::Of(trace_.operation_names.Of(operation), place), Use::kGpu},
      {operation.end - operation.start});
}

// Returns the number of usual steps. Steps that the window cuts are left out.
uint64_t StepExcesses::FollowThread() {
  struct Interval : ThreadInterval {
    uint64_t step;
  };
  const RankSteps& own = steps_.OfRank();
  Sorter<Interval> intervals;
  uint64_t usual_steps = 0;
  for (size_t i = 0; i < own.spans.on_host.size(); ++i) {
    const auto [start, end] = own.spans.on_host[i];
    if (start == end || start < context_->recorded.from || end > context_->recorded.to) continue;
    // What the host does while the GPU is still at earlier steps delays nothing.
    const RunTime reached = own.spans.Timed()[i].start;
    if (reached < end) intervals.Add({{reached, end, trace_.tid.value_or(Tid{})}, own.first + i});
    usual_steps += IsUsual(own.first + i);
  }
  // By range, the time that nothing places. It goes before the call that follows it.
  std::map<Name, int64_t> unplaced;
  activity_.Explain(intervals, [&](const Interval& interval, const Activity& activity) {
    const int64_t time = activity.end - activity.start;
    const bool is_call = activity.call != nullptr && !activity.is_sampled;
    if (activity.stack == StackId::kNone && activity.call == nullptr) {
      unplaced[activity.range] += time;
    } else {
      const bool awaits_gpu = is_call && StateOfCall(*activity.call) == State::kGpuWait;
      const Use use = awaits_gpu                       ? Use::kGpuWait
                      : activity.state == State::kLock ? Use::kLock
                      : activity.is_sampled            ? Use::kSampled
                                                       : Use::kHost;
      Add(interval.step, {places_.Of(activity, activity.call, StackId::kNone), use},
          {time, activity.has_own_sample, activity.period});
    }
    if (!is_call && activity.end != interval.end) return;
    for (const auto& [range, its_time] : std::exchange(unplaced, {})) {
      const ActivityPlace place = places_.Of({.range = range}, is_call ? activity.call : nullptr,
                                             is_call ? activity.stack : StackId::kNone);
      Add(interval.step, {place, Use::kHost}, {its_time});
    }
  });
  return usual_steps;
}

// The line with the most, and the name that has most of that. A wait for the GPU counts only as far
// as the GPU's own work does not explain it.
StepExcess StepExcesses::Largest(const std::map<uint64_t, int64_t>& extras) const {
  int64_t on_gpu = 0, in_locks = 0;
  for (const auto& [number, extra] : extras) {
    const Use use = trace_.spots[number].use;
    if (use == Use::kGpu) on_gpu += extra;
    if (use == Use::kLock) in_locks += extra;
  }
  struct Line {
    int64_t extra = 0;
    StepExcess most{.extra = INT64_MIN};
  };
  std::map<std::tuple<bool, Name, Name>, Line> lines;
  for (auto [number, extra] : extras) {
    const auto& [place, use] = trace_.spots[number];
    if (use == Use::kGpuWait && extra > 0) extra -= std::clamp<int64_t>(on_gpu, 0, extra);
    Line& line = lines[{use == Use::kGpu, place.has_stack ? place.site : place.name, place.stack}];
    line.extra += extra;
    line.most = std::max(line.most, StepExcess{extra, place});
  }
  StepExcess largest;
  for (const auto& [key, line] : lines) largest = std::max(largest, {line.extra, line.most.place});
  largest.in_locks = in_locks;
  return largest;
}

template <typename Visit>
void StepExcesses::ForEachUnusualStep(Visit visit) const {
  uint64_t step = StepTimes::kNoStep;
  Times times;
  trace_.unusual.ForEach([&](const Key& key, const Time& sum) {
    if (key.step != step && !times.empty()) visit(step, std::exchange(times, {}));
    step = key.step;
    times[key.spot] = sum;
  });
  if (!times.empty()) visit(step, times);
}

ShortDelays::Delay StepExcesses::DelayOf(const Times& times, const ShortDelays& delays) const {
  ShortDelays::Delay delay{.extra = -delays.UsualTime()};
  for (const auto& [spot, time] : times) {
    if (trace_.spots[spot].use != Use::kSampled) continue;
    delay.extra += time.time;
    delay.period = std::max(delay.period, time.period);
    if (time.samples != 0) delay.samples[spot] = time.samples;
  }
  return delay;
}

void StepExcesses::End() {
  if (!trace_.tid) return;
  const auto usual_steps = static_cast<int64_t>(FollowThread());
  if (usual_steps == 0) return;
  trace_.unusual.Sort();
  std::map<uint64_t, int64_t> sampled;
  for (uint64_t spot = 0; spot < trace_.spots.size(); ++spot) {
    if (trace_.spots[spot].use == Use::kSampled) sampled[spot] = trace_.usual[spot];
  }
  ShortDelays delays(std::move(sampled), usual_steps);
  const auto is_slow = [&](uint64_t step) { return job_.steps->Series().IsSlow(step); };
  ForEachUnusualStep([&](uint64_t step, const Times& times) {
    const ShortDelays::Delay delay = DelayOf(times, delays);
    if (is_slow(step) && delay.extra > 0 && delay.IsShort()) delays.Add(delay);
  });
  delays.FindSuspects();

  const uint64_t unknown = NumberOf({{.site = Name("[too few samples]")}, Use::kSampled});
  ForEachUnusualStep([&](uint64_t step, const Times& times) {
    const ShortDelays::Delay delay = DelayOf(times, delays);
    std::map<uint64_t, int64_t> extras;  // By spot.
    if (delay.extra > 0 && delay.IsShort()) {
      extras = delays.ShareOut(delay, is_slow(step));
      int64_t rest = delay.extra;
      for (const auto& [spot, part] : extras) rest -= part;
      extras[unknown] = rest;
    }
    for (const auto& [spot, time] : times) {
      if (!delay.IsShort() || trace_.spots[spot].use != Use::kSampled)
        extras[spot] = time.time - trace_.usual[spot] / usual_steps;
    }
    trace_.excesses[step] = Largest(extras);
  });
}

}  // namespace gpuprof
