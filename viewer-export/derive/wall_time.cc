#include "viewer-export/derive/wall_time.h"

#include <fmt/core.h>

#include "viewer-export/base/recent.h"
#include "viewer-export/derive/step_times.h"

namespace gpuprof {
namespace {

constexpr int64_t kGilRetry = 100'000;

// Its stack does not reach the line that began its region, so its creator's must tell that.
bool IsOpenMpWorker(const WallKey& key) {
  return key.is_in_openmp && key.region.Empty() && !IsBlocked(key.state);
}

bool IsIdleInOpenMp(const WallKey& key) {
  return IsOpenMpWorker(key) && key.state == State::kBarrier && key.is_parked;
}

// It runs during a small part of the life of another process of its rank, which then waits for it
// or works beside it. To count both would count that time twice.
bool IsErrand(const Trace& trace, Traces traces) {
  const Process& own = trace.process;
  const auto relatives = std::ranges::equal_range(
      traces, own.rank, {}, [](const Trace& other) { return other.process.rank; });
  return std::ranges::any_of(relatives, [&](const Trace& other) {
    return other.process.started_at < own.started_at && other.LastSeen() > trace.LastSeen() &&
           other.LastSeen() - other.process.started_at > 2 * (trace.LastSeen() - own.started_at);
  });
}

}  // namespace

void WaitCauses::Add(const Cause& cause) {
  times_[{cause.site, cause.thread, cause.state, cause.is_inferred}] += cause.time;
}

void WaitCauses::Merge(const WaitCauses& other) {
  for (const auto& [key, time] : other.times_) times_[key] += time;
}

std::optional<WaitCauses::Cause> WaitCauses::Largest() const {
  std::optional<Cause> largest;
  for (auto entry = times_.begin(); entry != times_.end();) {
    Cause site{.site = std::get<0>(entry->first)};
    uint64_t inferred = 0;
    std::map<Name, uint64_t> threads;
    std::map<State, uint64_t> states;
    for (; entry != times_.end() && std::get<0>(entry->first) == site.site; ++entry) {
      const auto& [key, time] = *entry;
      site.time += time;
      inferred += std::get<bool>(key) ? time : 0;
      threads[std::get<1>(key)] += time;
      states[std::get<State>(key)] += time;
    }
    const auto time_of = [](const auto& part) { return part.second; };
    const auto [thread, its_time] = *std::ranges::max_element(threads, {}, time_of);
    site.thread =
        10 * its_time >= 9 * site.time ? thread
        : threads.size() == 2
            ? Name(fmt::format("{} or one other", thread.View()))
            : Name(fmt::format("{} or one of {} others", thread.View(), threads.size() - 1));
    site.state = std::ranges::max_element(states, {}, time_of)->first;
    site.is_inferred = 2 * inferred > site.time;
    if (!largest || site.time > largest->time) largest = site;
  }
  return largest;
}

WallTime::WallTime(Facts& facts, const RowOptions& options)
    : job_(facts.Need({})),
      states_(facts.Get<ThreadStates>()),
      grouping_(facts.Get<Grouping>(options)),
      steps_(options.by_step ? &facts.Get<StepTimes>() : nullptr) {}

void WallTime::Begin(const TraceContext& context) {
  context_ = &context;
  states_.Demand();
}

uint32_t WallTime::RowOf(const WallKey& key) {
  const auto [found, is_new] = row_numbers_.try_emplace(key, rows_.size());
  if (is_new) rows_.push_back({key});
  return found->second;
}

WallKey WallTime::KeyOf(const ThreadMoment& moment) {
  const Call call{.label = moment.call, .tid = moment.tid, .stack = moment.stack};
  Subject subject = moment.call != nullptr
                        ? Subject::Of(call)
                        : Subject{.tid = moment.tid, .sampled_stack = moment.stack};
  subject.time = moment.start;
  subject.task = moment.task;
  const Name site = moment.is_unsampled ? Name(kUnsampledFrame) : grouping_.SiteOf(subject);
  const bool leads = moment.leads && !is_errand_;
  const bool is_in_mpi = moment.call != nullptr && moment.call->api == format::Api::kMpi;
  WallKey key{grouping_.KeyOf({Name(StateName(moment.state)), site}, subject),
              moment.state,
              leads,
              moment.is_parked,
              moment.is_in_openmp,
              moment.region,
              leads ? moment.doing : StackActivity(),
              leads && is_in_mpi ? moment.call->name : Name()};
  if (IsIdleInOpenMp(key)) key.row.own[1] = Name("[between parallel regions]");
  return key;
}

Name WallTime::DescribeThread(Tid tid) const {
  const Process& process = context_->trace.process;
  const TrackNames& names = context_->names;
  if (tid == MainThreadOf(process.pid)) {
    return Name(fmt::format("{} (pid {})",
                            names.process.Empty() ? process.program : names.process.View(),
                            process.pid));
  }
  const Name name = names.OfThread(tid);
  return Name(fmt::format("{}{}(thread {})", name.View(), name.Empty() ? "" : " ", tid));
}

void WallTime::End() {
  const Process& process = context_->trace.process;
  is_errand_ = IsErrand(context_->trace, job_.share);
  const auto inputs_of_key = [&](const ThreadMoment& moment) {
    const RangeKey range = grouping_.RangeAt(moment.tid, moment.task, moment.start);
    return std::tuple(moment.tid, moment.state, moment.stack, moment.call, moment.is_unsampled,
                      moment.is_parked, grouping_.StepAt(moment.start), range.name, range.category,
                      range.payload.bits, range.payload.type);
  };
  Recent<decltype(inputs_of_key({})), uint32_t, 1024> recent;
  std::optional<Tid> described;
  struct UntoldWait {
    uint32_t row;
    Moment last;
    int64_t time;
  };
  std::optional<UntoldWait> wait;
  const auto tell_of_wait = [&] {
    if (wait && listener_) listener_(rows_[wait->row].key.row, wait->time, wait->last.waits);
  };
  const auto add = [&](const ThreadMoment& moment) {
    const uint32_t number = recent.Get(31 * Raw(moment.stack) + Raw(moment.state),
                                       inputs_of_key(moment), [&] { return RowOf(KeyOf(moment)); });
    WallRow& row = rows_[number];
    row.time += moment.Duration();
    if (IsBlocked(moment.state)) {
      // A wait for the GIL times out at each switch interval, and begins again at once.
      const bool goes_on = wait && wait->row == number && moment.state == State::kGil &&
                           wait->last.tid == moment.tid &&
                           moment.start - wait->last.end < kGilRetry;
      if (!goes_on) tell_of_wait();
      wait = {number, moment, (goes_on ? wait->time : 0) + moment.Duration()};
    }

    if (!states_.MayExplainWaits()) return;
    if (std::exchange(described, moment.tid) != moment.tid) {
      thread_names_[moment.tid] = {process.started_at, DescribeThread(moment.tid)};
    }
    WakeChains::Stint stint{moment.tid, number, moment.start, moment.end};
    if (IsOpenMpWorker(row.key)) {
      stint.waker.tid = states_.CreatorOf(moment.tid);
      stint.asks = stint.asks_once = true;
    } else if (IsBlocked(moment.state)) {
      stint.waker = moment.waker;
      stint.asks = !moment.is_parked;
    }
    chains_.Add(stint);
  };
  states_.ForEach([&](const ThreadMoment& moment) {
    if (steps_ == nullptr) return add(moment);
    steps_->Split(moment.start, moment.end, [&](uint64_t /*step*/, RunTime start, RunTime end) {
      ThreadMoment part = moment;
      part.start = start;
      part.end = end;
      add(part);
    });
  });
  tell_of_wait();
  if (states_.MayExplainWaits() && context_->trace.ending != format::Ending::kExec) {
    chains_.AddExit(process.pid, context_->recorded.to);
  }
}

void WallTime::EndRank() {
  for (const WallRow& row : rows_) {
    if (!row.key.region.Empty()) regions_[row.key.region].Add(row.key, row.time);
  }
  chains_.Follow([&](const WakeChains::Link& link) {
    const WallKey awaited = rows_[link.row].key;
    if (!IsOpenMpWorker(rows_[link.waiter].key)) {
      rows_[link.row].unparked += link.time;
      rows_[link.waiter].causes.Add({awaited.row.own[1], thread_names_[link.thread].second,
                                     awaited.state, static_cast<uint64_t>(link.time),
                                     link.is_inferred});
    } else if (!awaited.region.Empty()) {
      WallKey at_barrier = rows_[link.waiter].key;
      if (!IsIdleInOpenMp(at_barrier)) return regions_[awaited.region].Add(at_barrier, link.time);
      at_barrier.row.own[1] = at_barrier.region = awaited.region;
      at_barrier.is_parked = false;
      regions_[awaited.region].Add(at_barrier, link.time);
      const uint32_t row = RowOf(at_barrier);
      const uint64_t time = std::min<uint64_t>(link.time, rows_[link.waiter].time);
      rows_[row].time += time;
      rows_[link.waiter].time -= time;
    }
  });
}

void WallTime::ForgetRank() {
  regions_ = {};
  rows_ = {};
  row_numbers_ = {};
  thread_names_ = {};
}

void WallTime::Merge(Fact& other) {
  auto& theirs = static_cast<WallTime&>(other);
  std::vector<uint32_t> our_rows;
  for (const WallRow& row : theirs.rows_)
    rows_[our_rows.emplace_back(RowOf(row.key))].time += row.time;
  chains_.Merge(theirs.chains_, our_rows);
  for (const auto& [tid, name] : theirs.thread_names_) {
    thread_names_[tid] = std::max(thread_names_[tid], name);
  }
}

}  // namespace gpuprof
