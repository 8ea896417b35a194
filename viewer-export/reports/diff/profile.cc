#include "viewer-export/reports/diff/profile.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <unordered_map>

#include "viewer-export/derive/idle_time.h"
#include "viewer-export/derive/range_names.h"
#include "viewer-export/derive/sites.h"
#include "viewer-export/derive/stack_weights.h"
#include "viewer-export/symbols/operation_names.h"

namespace gpuprof {
namespace {

// CPU time that no sample explains is taken to be as uncertain as if samples this far apart did.
constexpr uint64_t kNominalPeriodNs = 1'000'000;

// For how long the scheduler may give a thread's core to another.
constexpr uint64_t kTimeSliceNs = 4'000'000;

// The size class of a run of polls, which no transfer has.
constexpr uint64_t kPolls = UINT64_MAX;

struct Durations {
  uint64_t sum = 0;
  Uint128 sum_of_squares = 0;

  void Add(uint64_t duration) {
    sum += duration;
    sum_of_squares += Uint128{duration} * duration;
  }
  void Add(const Durations& other) {
    sum += other.sum;
    sum_of_squares += other.sum_of_squares;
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
      for (const Name name : {stratum.key.domain, stratum.key.name, stratum.key.site.text}) {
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
Site CallingSite(const Stack& stack) {
  const bool has_own_caller =
      std::any_of(stack.begin(), stack.end() - 1, [](auto& frame) { return frame.is_user_code; });
  if (!has_own_caller && stack.back().is_user_code) return SiteOf(stack);
  return stack.size() == 1 ? Site() : SiteOf(stack, 1);
}

// So that its line can move: "f (a.py:7) [before]" is line 7 of "f (a.py) [before]".
Site SiteFromText(Name name) {
  const std::string_view text = name.View();
  const size_t close = text.rfind(')'), colon = text.rfind(':', close);
  Site site{name, name};
  if (close == text.npos || colon == text.npos) return site;
  if (std::from_chars(&text[colon + 1], &text[close], site.line).ptr != &text[close])
    return {name, name};
  site.without_line = Name(std::string(text.substr(0, colon)).append(text.substr(close)));
  return site;
}

// Among many events a lost time slice shows in the spread, but among few it must be assumed.
Measure MeasureOf(DiffKind kind, uint64_t count, const Durations& durations) {
  Measure measure = Measure::OfDurations(count, durations.sum, durations.sum_of_squares);
  if (kind != kDiffKernels && kind != kDiffMemcpy) {
    const Uint128 delay = std::min(kTimeSliceNs, durations.sum) / count;
    measure.variance += delay * delay;
  }
  return measure;
}

// Only the longest gap is known, which bounds the sum of their squares.
void AddIdle(const IdleRow& idle, DiffProfile& profile) {
  const ActivityPlace& place = idle.key.place;
  const Site site = SiteFromText(place.has_stack ? place.site : Name());
  const Measure measure =
      MeasureOf(kDiffIdle, idle.gaps, {idle.time, Uint128{idle.time} * idle.longest});
  profile.rows[kDiffIdle][{Name(CauseName(idle.key.cause)), place.name, site}].Add(
      {measure, measure});
}

class Reducer final : public Fact {
 public:
  Reducer(Facts& facts, DiffKindSet kinds, DiffSubject subject)
      : kinds_(std::move(kinds)),
        subject_(subject),
        window_(facts.Need({.clocks = true}).reading.window),
        sites_(facts.Get<Sites>(size_t{0})),
        samples_(kinds_.contains(kDiffCpu) ? &facts.Get<SampleWeights>(false) : nullptr),
        idle_(kinds_.contains(kDiffIdle) ? &facts.Get<IdleTime>(RowOptions{}) : nullptr),
        states_(kinds_.contains(kDiffWaits) ? &facts.Get<ThreadStates>() : nullptr),
        range_names_(facts.Get<RangeNames>()) {}

  DiffProfile TakeProfile() {
    if (idle_ != nullptr) {
      for (const IdleRow& row : idle_->Rows()) AddIdle(row, profile_);
    }
    return std::move(profile_);
  }

  void Begin(const TraceContext& context) override {
    if (states_ != nullptr) states_->Demand();
    const Trace& trace = context.trace;
    const int64_t elapsed =
        window_.Clamp(trace.clock.ToRun(trace.LastSeen())) - window_.Clamp(RunTime{});
    profile_.elapsed = std::max<int64_t>(profile_.elapsed, elapsed);
  }

  void OnOperation(const Operation& operation, const Call* launch) override {
    const DiffKind kind = operation.kind == format::Kind::kKernel ? kDiffKernels : kDiffMemcpy;
    if (!kinds_.contains(kind)) return;
    const DiffKey key{.name = names_.Of(operation),
                      .site = sites_.Of(Subject::Of(operation, launch)).site};
    const uint64_t duration = operation.end - operation.start;
    Add({kind, key, SizeClassOf(operation)}, duration, duration);
  }

  void OnRange(const Range& range) override {
    if (!kinds_.contains(kDiffNvtx)) return;
    if (subject_ == DiffSubject::kMeanRequest && range.first.time < window_.from &&
        range.last.time >= window_.to)
      return;
    const Label& label = *range.annotation.label;
    Add({kDiffNvtx, {label.domain, label.name}}, range.Duration(), range.self);
  }

  void OnOperator(const TorchOperator& op) override {
    if (const auto block = op.AsRange()) OnRange(*block);
    if (!kinds_.contains(kDiffOps)) return;
    const Range& range = op.range;
    const Label& label = *range.annotation.label;
    const Site site = op.stack == StackId::kNone ? Site() : sites_.Of(nullptr, op.stack).site;
    Add({kDiffOps, {.name = label.name, .site = site}, label.input_shapes.Id()}, range.Duration(),
        range.self);
  }

  void OnCommunication(const Communication& communication) override {
    if (!kinds_.contains(kDiffMpi)) return;
    const Call& call = communication.call;
    uint64_t bytes = 0;
    for (const Transfer& transfer : communication.transfers) bytes += transfer.bytes;
    const uint64_t duration = call.end - call.Start();
    Add({kDiffMpi, KeyOf(call), std::bit_width(bytes)}, duration, duration);
  }

  void OnPolls(const Polls& polls) override {
    if (kinds_.contains(kDiffMpi))
      Add({kDiffMpi, KeyOf(polls.call), kPolls}, polls.total, polls.total);
  }

  void End() override {
    if (states_ != nullptr) states_->ForEach([&](const ThreadMoment& moment) { AddWait(moment); });
    for (const auto& [numbered, events] : std::exchange(strata_, {})) {
      Stratum stratum = numbered;
      if (stratum.kind == kDiffNvtx || stratum.kind == kDiffOps) {
        stratum.key.name = range_names_.Of(stratum.key.name);
      }
      Events& grouped = strata_[stratum];
      grouped.count += events.count;
      grouped.shown.Add(events.shown);
      grouped.self.Add(events.self);
    }
    for (const auto& [stratum, events] : std::exchange(strata_, {})) {
      const auto& [count, shown, self] = events;
      profile_.rows[stratum.kind][stratum.key].Add(
          {MeasureOf(stratum.kind, count, shown), MeasureOf(stratum.kind, count, self)});
    }
    if (samples_ != nullptr) samples_->ForEach([&](const SampledStack& stack) { AddCpu(stack); });
    names_ = {};
  }

  void Merge(Fact& other) override {
    const DiffProfile& theirs = static_cast<Reducer&>(other).profile_;
    for (size_t kind = 0; kind < kDiffKinds; ++kind) {
      for (const auto& [key, cost] : theirs.rows[kind]) profile_.rows[kind][key].Add(cost);
    }
    profile_.elapsed = std::max(profile_.elapsed, theirs.elapsed);
  }

  void Serialise(Archive& archive) override { archive(profile_.rows, profile_.elapsed); }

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

  DiffKey KeyOf(const Call& call) {
    return {.name = call.label->name, .site = sites_.Of(call.label, call.stack).site};
  }

  // A service's main thread listens, and its requests are in threads that are otherwise parked.
  bool IsIdle(const ThreadMoment& moment) const {
    if (subject_ == DiffSubject::kJob) return moment.is_parked;
    const std::string_view call = moment.call != nullptr ? moment.call->name.View() : "";
    return call.starts_with("epoll") || call.starts_with("accept") ||
           (moment.is_parked && moment.state != State::kSleep);
  }

  // Waits for other ranks have a report of their own, and those for a core tell of the machine.
  void AddWait(const ThreadMoment& moment) {
    const bool waits = IsBlocked(moment.state) || moment.state == State::kGpuWait ||
                       moment.state == State::kBarrier;
    if (!waits || IsIdle(moment) || moment.Duration() == 0) return;
    Name& state = state_names_[Raw(moment.state)];
    if (state.Empty()) state = Name(StateName(moment.state));
    Add({kDiffWaits,
         {.name = state, .site = sites_.Of(moment.call, moment.stack).site},
         Raw(moment.tid)},
        moment.Duration(), moment.Duration());
  }

  // Samples fall in a row as a Poisson process, whose variance is the sum of the squared weights.
  void AddCpu(const SampledStack& stack) {
    const auto [count, time, squares] = stack.weight;
    const Measure measure{count, time, stack.id ? squares : Uint128{time} * kNominalPeriodNs};
    const DiffKey key{.name = FunctionName(stack.frames.back()), .site = CallingSite(stack.frames)};
    profile_.rows[kDiffCpu][key].Add({measure, measure});
  }

  DiffKindSet kinds_;
  DiffSubject subject_;
  Window window_;
  Sites& sites_;
  const SampleWeights* samples_;  // Null unless CPU time is compared.
  const IdleTime* idle_;          // These two likewise.
  ThreadStates* states_;
  const RangeNames& range_names_;
  std::array<Name, Raw(State::kUnknown) + 1> state_names_;
  DiffProfile profile_;

  // Of the trace being read.
  OperationNames names_;
  std::unordered_map<Stratum, Events, Stratum::Hash> strata_;
};

}  // namespace

Measure Measure::OfDurations(uint64_t count, uint64_t sum, Uint128 sum_of_squares) {
  // A few durations say little about their spread, and one says nothing. So each group is also
  // taken to be uncertain by 5% of one duration, which fades as the count grows.
  const Uint128 mean = sum / count, assumed = mean / 20;
  Uint128 variance = assumed * assumed;
  if (count > 1) {
    const Uint128 about_mean = sum_of_squares - 2 * mean * sum + count * mean * mean;
    variance += about_mean + about_mean / (count - 1);  // The count times the sample's variance.
  }
  return {count, sum, variance};
}

Passes PassesForDiff(const DiffKindSet& kinds) {
  return Facts::PassesFor([&](Facts& facts) { facts.Get<Reducer>(kinds, DiffSubject::kJob); });
}

DiffProfile ReadDiffProfile(const Job& job, const DiffKindSet& kinds, Notes& notes,
                            DiffSubject subject) {
  notes.Merge(job.notes);
  const auto facts =
      DeriveFacts(job, [&](Facts& some) { some.Get<Reducer>(kinds, subject); }, notes);
  DiffProfile profile = facts->Get<Reducer>(kinds, subject).TakeProfile();
  profile.steps_are_requests = subject == DiffSubject::kMeanRequest;
  std::set<NoteKind> losses = notes.KindsWith(Severity::kDataLoss);
  if (!kinds.contains(kDiffKernels) && !kinds.contains(kDiffMemcpy) && !kinds.contains(kDiffIdle)) {
    losses.erase(NoteKind::kLaunchesUnreported);
  }
  profile.is_incomplete = !losses.empty();
  return profile;
}

}  // namespace gpuprof
