#include "viewer-export/derive/serving/slow_requests.h"

#include <algorithm>

#include "viewer-export/derive/serving/explainer.h"

namespace gpuprof::serving {
namespace {

constexpr uint64_t kMostTypical = 2000;

// The requests of a trace in order, and which of them are slow or typical.
struct Lineup {
  explicit Lineup(const Requests& requests) {
    Sorter<int64_t> durations;
    requests.ForEachInTrace([&](const Requests::Instance& range, bool is_request) {
      if (is_request) {
        durations.Add(range.Duration());
        homes.insert({range.tid, range.end_tid});
        ++count;
      }
      const bool may_be_part = range.payload.IsKnown() || range.parent_task != Task::kNone;
      if (is_request || may_be_part) spans.Add({range, is_request});
    });
    spans.Sort();
    const std::vector<int64_t> quantiles = ExactQuantiles(
        count, {0.25, 0.5, 0.75, 0.9, 1}, [&](auto& visit) { durations.Drain(std::cref(visit)); });
    median = quantiles[1];
    slow_above = std::max(median + median / 2, std::min(3 * median, quantiles[3]));
    typical = {quantiles[0], std::min(quantiles[2], slow_above)};
    has_slow = quantiles[4] > slow_above;
  }

  bool IsSlow(const Owners::Open& request) const { return request.Duration() > slow_above; }
  // Spread evenly over the trace, by a hash since loads have periods.
  bool IsChosenAsTypical(const Owners::Open& request) const {
    const uint64_t hash = request.number * 0x9E3779B97F4A7C15 >> 32;
    return request.Duration() >= typical.first && request.Duration() <= typical.second &&
           hash % (count / (2 * kMostTypical) + 1) == 0;
  }

  Sorter<Span> spans;
  std::unordered_set<Tid> homes;
  uint64_t count = 0;
  int64_t median, slow_above;
  std::pair<int64_t, int64_t> typical;
  bool has_slow;
};

// Slow requests wait here until the typical ones are all known.
class Pending {
 public:
  void Add(const Owners::Open& request, const Shares& shares) {
    requests_.Add({request, shares.size()});
    for (const auto& [share, time] : shares) shares_.Add({share, time});
  }
  void Drain(const std::function<void(const Owners::Open&, const Shares&)>& visit) {
    requests_.Finish();
    shares_.Finish();
    auto reader = shares_.Read();
    requests_.ForEach([&](const Head& head) {
      Shares shares;
      for (size_t i = 0; i < head.shares; ++i, reader.Pop()) {
        shares.emplace_hint(shares.end(), reader.Front()->share, reader.Front()->time);
      }
      visit(head.request, shares);
    });
  }

 private:
  struct Head {
    Owners::Open request;
    size_t shares;
  };
  struct Timed {
    Share share;
    int64_t time;
  };
  Tape<Head> requests_;
  Tape<Timed> shares_;
};

template <typename Key>
Key Heaviest(const std::map<Key, uint64_t>& times, Key none = {}) {
  const auto most = std::ranges::max_element(times, {}, [](auto& entry) { return entry.second; });
  return most != times.end() ? most->first : none;
}

}  // namespace

Cause Cause::Of(State state, bool is_compiling, Name function, Name site) {
  const bool strikes_anywhere = state == State::kGc || state == State::kRunnable;
  // A wait has its very line. Samples, and waits for the GIL, fall on any line of some work.
  const bool has_line =
      state == State::kNone ? !function.Empty() : IsBlocked(state) && state != State::kGil;
  return {state == State::kKernel ? State::kRunning : state, is_compiling,
          strikes_anywhere ? Name()
          : has_line       ? site
                           : function};
}

std::string_view CauseTotals::Doing() const {
  using enum State;
  if (cause.is_compiling) return "compiling";
  if (cause.state == kNone && cause.place.Empty()) return "waiting with no thread at work for them";
  constexpr std::pair<State, std::string_view> kWords[] = {
      {kNone, "awaiting"},
      {kRunning, "running"},
      {kGc, "collecting garbage"},
      {kGil, "waiting for the GIL"},
      {kGpuWait, "waiting for the GPU"},
      {kIo, "waiting for input or output"},
      {kSleep, "sleeping"},
      {kLock, "waiting for a lock or a signal"},
      {kChild, "waiting for another process"},
      {kRunnable, "waiting for a core"}};
  for (const auto& [state, words] : kWords) {
    if (state == cause.state) return words;
  }
  return "waiting";
}

SlowRequests::SlowRequests(Facts& facts, Requests::Scope scope)
    : requests_(facts.Get<Requests>(scope)),
      states_(facts.Get<ThreadStates>()),
      sites_(facts.Get<Sites>(size_t{0})) {}

void SlowRequests::Begin(const TraceContext& context) {
  context_ = &context;
  states_.Demand();
}

void SlowRequests::End() {
  if (requests_.NameInTrace().Empty()) return;
  const Lineup lineup(requests_);
  const Process& process = context_->trace.process;
  OfProcess& own =
      processes_.emplace_back(OfProcess{requests_.NameInTrace(),
                                        {process.rank, process.pid, lineup.count, lineup.median},
                                        {},
                                        Tape<Record>(store_)});
  if (!lineup.has_slow) return;

  const Stints stints(states_, sites_, awaits_);
  Explainer explainer(stints);
  Pending pending;
  RunTime warm_at = RunTime::kMax;
  const auto is_wanted = [&](const Owners::Open& request) {
    if (!lineup.IsSlow(request)) warm_at = std::min(warm_at, request.end);
    return lineup.IsSlow(request) || lineup.IsChosenAsTypical(request);
  };
  ShareOut(lineup.spans, lineup.homes, stints, is_wanted, [&](auto& request, auto& shares) {
    lineup.IsSlow(request) ? pending.Add(request, shares) : explainer.AddTypical(shares);
  });

  std::unordered_map<Name, uint32_t> indexes;
  const auto index_of = [&](Name text) {
    const auto [found, is_new] = indexes.try_emplace(text, own.texts.size());
    if (is_new) own.texts.push_back(text);
    return found->second;
  };
  pending.Drain([&](const Owners::Open& request, const Shares& shares) {
    SlowRequest slow{{.number = request.number,
                      .payload = request.payload,
                      .tid = request.tid,
                      .start = context_->trace.clock.ToCommon(request.start),
                      .duration = request.Duration(),
                      .extra = request.Duration() - lineup.median,
                      .is_warm_up = request.start < warm_at}};
    explainer.Explain(shares, slow);
    own.records.Add({slow, index_of(request.label->name), index_of(CategoryOf(*request.label)),
                     index_of(slow.function), index_of(slow.site), index_of(slow.waiter)});
  });
  own.records.Finish();
}

void SlowRequests::Merge(Fact& other) {
  for (OfProcess& process : static_cast<SlowRequests&>(other).processes_) {
    process.records.MoveTo(store_);
    processes_.push_back(std::move(process));
  }
}

void SlowRequests::ForEach(const std::function<void(const SlowRequest&)>& visit) const {
  for (const OfProcess& process : processes_) {
    if (process.series != Series().name) continue;
    const std::vector<Name>& texts = process.texts;
    process.records.ForEach([&](const Record& record) {
      visit({record, process.server.rank, process.server.pid, texts[record.name],
             texts[record.category], texts[record.function], texts[record.site],
             texts[record.waiter]});
    });
  }
}

std::vector<CauseTotals> SlowRequests::Causes() const {
  struct Tally {
    CauseTotals totals;
    std::map<Name, uint64_t> sites, waiters;
    std::map<Part, uint64_t> parts;
  };
  std::map<Cause, Tally> tallies;
  ForEach([&](const SlowRequest& slow) {
    if (slow.is_warm_up) return;
    Tally& tally = tallies[Cause::Of(slow)];
    CauseTotals& totals = tally.totals;
    const bool waited =
        slow.part != Part::kWork && slow.part != Part::kGpu && slow.part != Part::kAwait;
    ++(slow.culprit != kNobody ? totals.victims : waited ? totals.bystanders : totals.culprits);
    totals.time += slow.explained;
    totals.longest = std::max<uint64_t>(totals.longest, slow.explained);
    totals.usual_time += slow.is_usual ? slow.explained : 0;
    tally.sites[slow.site] += slow.explained;
    if (waited) tally.parts[slow.part] += slow.explained;
    if (!slow.waiter.Empty()) tally.waiters[slow.waiter] += slow.explained;
  });
  std::vector<CauseTotals> causes;
  for (auto& [cause, tally] : tallies) {
    CauseTotals& totals = causes.emplace_back(tally.totals);
    totals.cause = cause;
    totals.site = Heaviest(tally.sites);
    totals.waiter = Heaviest(tally.waiters);
    totals.waited_in = Heaviest(tally.parts, Part::kWork);
  }
  std::ranges::stable_sort(causes, std::greater(), &CauseTotals::time);
  return causes;
}

std::vector<Server> SlowRequests::Servers() const {
  std::vector<Server> servers;
  for (const OfProcess& process : processes_) {
    if (process.series == Series().name) servers.push_back(process.server);
  }
  std::ranges::sort(servers);
  return servers;
}

int64_t SlowRequests::P99Without(std::span<const Cause> causes) const {
  // An old duration is struck out by one of its value that comes just before it.
  struct Change {
    int64_t duration;
    bool adds;

    auto operator<=>(const Change&) const = default;
  };
  Sorter<Change> changes;
  requests_.ForEach([&](const Request& request) { changes.Add({request.duration, true}); });
  ForEach([&](const SlowRequest& slow) {
    if (slow.is_warm_up || std::ranges::count(causes, Cause::Of(slow)) == 0) return;
    changes.Add({slow.duration, false});
    changes.Add({slow.duration - slow.explained, true});
  });
  uint64_t struck = 0;
  return ExactQuantiles(Series().count, {0.99}, [&](auto& visit) {
    changes.Drain([&](const Change& change) {
      if (!change.adds) return (void)++struck;
      if (struck != 0) return (void)--struck;
      visit(change.duration);
    });
  })[0];
}

}  // namespace gpuprof::serving
