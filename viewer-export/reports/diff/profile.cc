#include "viewer-export/reports/diff/profile.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <unordered_map>

#include "viewer-export/derive/grouping.h"
#include "viewer-export/symbols/operation_names.h"
#include "viewer-export/base/parallel.h"

namespace gpuprof {
namespace {

using Wide = Measure::Wide;

// CPU time that no sample explains is taken to be as uncertain as if samples this far apart did.
constexpr uint64_t kNominalPeriodNs = 1'000'000;

// For how long the scheduler may give a thread's core to another.
constexpr uint64_t kTimeSliceNs = 4'000'000;

struct Durations {
  uint64_t sum = 0;
  Wide sum_of_squares = 0;

  void Add(uint64_t duration) {
    sum += duration;
    sum_of_squares += Wide{duration} * duration;
  }
};

// Events of one row that do the same amount of work, so that their spread is noise.
struct Stratum {
  DiffKind kind;
  DiffKey key;
  uint64_t size_class = 0;

  bool operator==(const Stratum&) const = default;
  struct Hash {
    size_t operator()(const Stratum& stratum) const {
      size_t hash = stratum.size_class;
      for (const Name name : {stratum.key.domain, stratum.key.name, stratum.key.site}) {
        hash = hash * 1'000'003 + name.Id();
      }
      return hash;
    }
  };
};

uint64_t SizeClassOf(const Operation& operation) {
  if (operation.kind != format::Kind::kKernel) return std::bit_width(operation.bytes);
  uint64_t hash = 0;
  for (const uint32_t extent : operation.label->grid) hash = hash * 1'000'003 + extent;
  for (const uint32_t extent : operation.label->block) hash = hash * 1'000'003 + extent;
  return hash;
}

// The line that called the sampled function: its own lines shift with every optimisation.
Name CallingSite(const Stack& stack) {
  const bool has_own_caller =
      std::any_of(stack.begin(), stack.end() - 1, [](auto& frame) { return frame.is_user_code; });
  if (!has_own_caller && stack.back().is_user_code) return Site(stack);
  return stack.size() == 1 ? Name() : Site(stack, 1);
}

// Among many events a lost time slice shows in the spread, but among few it must be assumed.
Measure MeasureOf(DiffKind kind, uint64_t count, const Durations& durations) {
  Measure measure = Measure::OfDurations(count, durations.sum, durations.sum_of_squares);
  if (kind == kDiffNvtx || kind == kDiffOps) {
    const Wide delay = std::min(kTimeSliceNs, durations.sum) / count;
    measure.variance += delay * delay;
  }
  return measure;
}

bool EndedEarly(const TraceFile& trace) {
  return trace.running || !trace.ending || trace.ending == format::Ending::kUnclean ||
         trace.ending == format::Ending::kLimit;
}

// Reduces one trace.
class Reducer : public Observer {
 public:
  Reducer(const DiffKindSet& kinds, DiffProfile& profile) : kinds_(kinds), profile_(profile) {}

  void Begin(const TraceContext& trace) override {
    sites_.Begin(trace);
    stacks_ = &trace.stacks;
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    const DiffKind kind = operation.kind == format::Kind::kKernel ? kDiffKernels : kDiffMemcpy;
    if (!kinds_.contains(kind)) return;
    const DiffKey key{.name = names_.Of(operation),
                      .site = sites_.SiteOf(Subject::Of(operation, launch))};
    const uint64_t duration = operation.end - operation.start;
    Add({kind, key, SizeClassOf(operation)}, duration, duration);
  }

  void OnUnreportedLaunch(const Call& /*launch*/) override {
    if (kinds_.contains(kDiffKernels) || kinds_.contains(kDiffMemcpy)) {
      profile_.is_incomplete = true;
    }
  }

  void OnRange(const Range& range) override {
    if (!kinds_.contains(kDiffNvtx)) return;
    const Label& label = *range.annotation.label;
    Add({kDiffNvtx, {label.domain, label.name}}, range.end - range.start, range.self);
  }

  void OnOperator(const TorchOperator& op) override {
    if (!kinds_.contains(kDiffOps)) return;
    const Range& range = op.range;
    const Label& label = *range.annotation.label;
    const Name site = op.stack == 0 ? Name() : sites_.SiteOf({.sampled_stack = op.stack});
    Add({kDiffOps, {.name = label.name, .site = site}, label.input_shapes.Id()},
        range.end - range.start, range.self);
  }

  // Samples fall in a row as a Poisson process, whose variance is the sum of the squared weights.
  void OnSample(const Sample& sample) override {
    if (!kinds_.contains(kDiffCpu)) return;
    const uint64_t sampled = sample.sampled, unsampled = sample.unsampled;
    if (sample.HasStack()) samples_[sample.stack].Add({1, sampled, Wide{sampled} * sampled});
    unsampled_.Add({0, unsampled, Wide{unsampled} * kNominalPeriodNs});
  }

  void End() override {
    for (const auto& [stratum, events] : strata_) {
      DiffCost& cost = profile_.rows[stratum.kind][stratum.key];
      const auto& [count, shown, self] = events;
      cost.shown.Add(MeasureOf(stratum.kind, count, shown));
      cost.self.Add(MeasureOf(stratum.kind, count, self));
    }
    for (const auto& [id, measure] : samples_) {
      const Stack stack = stacks_->OfSample(id);
      AddCpu({.name = FunctionName(stack.back()), .site = CallingSite(stack)}, measure);
    }
    if (unsampled_.time != 0) AddCpu({.name = Name(kUnsampledFrame)}, unsampled_);
  }

 private:
  struct Events {
    uint64_t count = 0;
    Durations shown, self;
  };

  void Add(const Stratum& stratum, uint64_t duration, uint64_t self) {
    Events& events = strata_[stratum];
    ++events.count;
    events.shown.Add(duration);
    events.self.Add(self);
  }

  void AddCpu(const DiffKey& key, const Measure& measure) {
    DiffCost& cost = profile_.rows[kDiffCpu][key];
    cost.shown.Add(measure);
    cost.self.Add(measure);
  }

  const DiffKindSet& kinds_;
  DiffProfile& profile_;
  Grouping sites_{{}, {}};
  OperationNames names_;
  StackNames* stacks_ = nullptr;
  std::unordered_map<Stratum, Events, Stratum::Hash> strata_;
  std::unordered_map<StackId, Measure> samples_;
  Measure unsampled_;
};

void Merge(DiffProfile& whole, const DiffProfile& part) {
  for (size_t kind = 0; kind < kDiffKinds; ++kind) {
    for (const auto& [key, theirs] : part.rows[kind]) {
      DiffCost& ours = whole.rows[kind][key];
      ours.shown.Add(theirs.shown);
      ours.self.Add(theirs.self);
    }
  }
  whole.elapsed = std::max(whole.elapsed, part.elapsed);
  whole.is_incomplete |= part.is_incomplete;
}

}  // namespace

Measure Measure::OfDurations(uint64_t count, uint64_t sum, Wide sum_of_squares) {
  // A few durations say little about their spread, and one says nothing. So each group is also
  // taken to be uncertain by 5% of one duration, which fades as the count grows.
  const Wide mean = sum / count, assumed = mean / 20;
  Wide variance = assumed * assumed;
  if (count > 1) {
    const Wide about_mean = sum_of_squares - 2 * mean * sum + count * mean * mean;
    variance += about_mean + about_mean / (count - 1);  // The count times the sample's variance.
  }
  return {count, sum, variance};
}

DiffProfile ReadDiffProfile(std::span<const TraceFile> traces, const ReadOptions& reading,
                            const DiffKindSet& kinds, Notes& notes) {
  DiffProfile whole;
  std::mutex mutex;
  ParallelFor(traces.size(), [&](size_t i) {
    const TraceFile& trace = traces[i];
    DiffProfile part;
    Reducer reducer(kinds, part);
    Notes its_notes;
    const TraceTotals totals = ReadTrace(trace, reading, {&reducer}, its_notes);
    part.is_incomplete |= totals.dropped != 0 || totals.damaged_bytes != 0 || EndedEarly(trace);
    const uint64_t alive_at = std::max(trace.alive_at, trace.process.started_at);
    const Window& window = reading.window;
    part.elapsed =
        std::max<int64_t>(0, window.Clamp(RunTime(alive_at, trace.to_run_time)) - window.Clamp(0));

    const std::lock_guard lock(mutex);
    Merge(whole, part);
    notes.Merge(its_notes);
  });
  return whole;
}

}  // namespace gpuprof
