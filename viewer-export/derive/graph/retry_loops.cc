#include "viewer-export/derive/graph/retry_loops.h"

#include <algorithm>

namespace gpuprof {
namespace {

constexpr int64_t kMostWorkShare = 4;  // After a try, as a part of its length.
constexpr size_t kFewestSleeps = 3;    // Fewer say little about what ended them.

bool IsTry(const Moment& moment) { return IsBlocked(moment.state) && MayAwaitWork(*moment.call); }

// The thread had no say in that.
bool IsHeldUp(const Moment& moment) {
  return moment.state == State::kRunnable || moment.state == State::kGil;
}

// Holds back the loops of a line until they show that it polls: their lengths vary. A loop that
// sleeps once for each item of a batch is always as long.
class PollingLine {
 public:
  void Add(const RetryLoop& loop, size_t tries, const RetryLoops::Visit& visit) {
    constexpr size_t kFewestChanges = 4, kMostHeld = 256;
    changes_ += std::exchange(tries_, tries) != tries ? 1 : 0;
    if (held_.size() == kMostHeld) held_.clear();
    held_.push_back(loop);
    if (changes_ >= kFewestChanges) std::ranges::for_each(std::exchange(held_, {}), visit);
  }

 private:
  size_t tries_ = 0, changes_ = 0;
  std::vector<RetryLoop> held_;
};

}  // namespace

void RetryLoops::Find(ThreadStates& states, Sites& sites, const Trace& trace, Traces traces,
                      const Visit& visit) {
  if (!states.HasHelpers()) return;
  for (Moments moments = states.Moments().Read(); moments.Front() != nullptr;)
    AddThread(moments, states, sites);
  AddChildren(trace, traces);
  events_.Sort();
  for (auto events = std::exchange(events_, {}).Read(); events.Front() != nullptr;)
    Follow(events, visit);
}

void RetryLoops::AddThread(Moments& moments, ThreadStates& states, Sites& sites) {
  using enum Event::Kind;
  Moment latest = *moments.Front();
  const Tid tid = latest.tid;
  const ThreadStates::Role role = states.RoleOf(tid);
  if (role.creator != Tid{}) events_.Add({role.creator, latest.start, kWakes, tid});
  bool works = false;
  const auto note_work = [&](bool works_now, RunTime time) {
    if (std::exchange(works, works_now) != works_now && role.creator != Tid{})
      events_.Add({role.creator, time, works ? kHelperWorks : kHelperPauses, tid});
  };
  Name site;
  RunTime idle_since{};
  int64_t allowance = -1;  // The work that may yet come before the loop's next try.
  for (; moments.Front() != nullptr && moments.Front()->tid == tid; moments.Pop()) {
    const Moment& moment = *moments.Front();
    allowance -= moment.start - latest.end;
    latest = moment;
    if (!IsTry(moment)) {
      // A library's own threads spin when they have no work.
      if (!works && moment.state == State::kRunning)
        note_work(states.TraitsOf(moment.stack).has_user_code, moment.start);
      if (IsHeldUp(moment)) continue;
      allowance -= moment.Duration();
      if (moment.state == State::kIo) AddWaker(moment, moment.start);
      continue;
    }
    note_work(false, moment.start);
    const Name its_site = sites.Of(moment.call, moment.stack).site.text;
    const bool is_first = std::exchange(site, its_site) != its_site || allowance < 0;
    if (is_first) idle_since = moment.start;
    const bool is_woken = moment.waker.IsKnown();
    allowance = is_woken ? -1 : moment.Duration() / kMostWorkShare;
    AddWaker(moment, idle_since);
    // An event loop's waits are for many things at once.
    if (is_woken && (is_first || moment.waker.is_inferred)) continue;
    const Event::Kind kind = is_woken                        ? kIsWoken
                             : moment.state == State::kSleep ? kSleeps
                                                             : kTimesOut;
    events_.Add({tid, moment.end, kind, {}, moment.start, is_first, site});
  }
  note_work(false, latest.end);
  if (role.creator == Tid{}) return;
  if (role.has_ended) {
    events_.Add({role.creator, latest.end, kHelperIdles, tid});
  } else if (IsTry(latest) && latest.state != State::kSleep && !latest.waker.IsKnown()) {
    events_.Add({role.creator, idle_since, kHelperIdles, tid});
  }
}

void RetryLoops::AddWaker(const Moment& wait, RunTime idle_since) {
  const auto add = [&](Tid waker) {
    if (waker == wait.tid) return;
    events_.Add({waker, idle_since, Event::Kind::kHelperIdles, wait.tid});
    events_.Add({waker, wait.end, Event::Kind::kWakes, wait.tid});
  };
  if (wait.waker.tid != Tid{}) return add(wait.waker.tid);
  if (const auto pipe = writers_.find(wait.waker.pipe); pipe != writers_.end())
    std::ranges::for_each(pipe->second, add);
}

void RetryLoops::AddChildren(const Trace& trace, Traces traces) {
  const Process& own = trace.process;
  for (const Trace& other : traces) {
    const Process& its = other.process;
    if (its.parent_pid != own.pid || its.host != own.host || its.lineage != own.lineage) continue;
    const Tid parent = MainThreadOf(own.pid), child = MainThreadOf(its.pid);
    events_.Add({parent, trace.clock.ToRun(its.started_at), Event::Kind::kWakes, child});
    events_.Add({parent, trace.clock.ToRun(other.LastSeen()), Event::Kind::kChildEnds, child});
  }
}

// Takes the events of one thread.
void RetryLoops::Follow(Sorter<Event>::Reader& events, const Visit& visit) {
  using enum Event::Kind;
  RetryLoop loop{.tid = events.Front()->tid};
  size_t tries = 0;
  bool sleeps = false;
  std::pair<RunTime, RunTime> earlier_ends;  // Of the two tries before the last.
  std::map<Tid, Event> idle;
  std::set<Tid> busy;
  std::vector<Tid> busy_at_end;
  Name site;
  std::map<Name, PollingLine> lines;

  const auto end_loop = [&] {
    const size_t count = std::exchange(tries, 0);
    if (count == 0 || !sleeps) return;
    bool is_explained = false;
    loop.helpers.clear();
    std::erase_if(idle, [&](const auto& entry) {
      const Event& event = entry.second;
      if (event.time > loop.end) return false;
      if (event.time > loop.start) loop.helpers.push_back(event.helper);
      // A process takes a while to go after its trace has ended.
      is_explained |=
          event.time > (event.kind == kChildEnds ? earlier_ends.first : earlier_ends.second);
      return true;
    });
    if (is_explained && count >= kFewestSleeps) return visit(loop);
    if (!busy_at_end.empty())
      lines[site].Add({loop.start, loop.end, loop.tid, busy_at_end}, count, visit);
  };
  for (; events.Front() != nullptr && events.Front()->tid == loop.tid; events.Pop()) {
    const Event& event = *events.Front();
    if (event.kind == kHelperWorks || event.kind == kHelperPauses) {
      event.kind == kHelperWorks ? void(busy.insert(event.helper)) : void(busy.erase(event.helper));
      continue;
    }
    if (event.kind == kHelperIdles || event.kind == kChildEnds) {
      idle.insert_or_assign(event.helper, event);
      continue;
    }
    if (event.kind == kWakes || event.is_first) end_loop();
    if (event.kind == kWakes) {
      idle.erase(event.helper);
      continue;
    }
    if (tries++ == 0) loop.start = event.start;
    earlier_ends = {earlier_ends.second, std::exchange(loop.end, event.time)};
    sleeps = event.kind == kSleeps;
    site = event.site;
    if (sleeps) busy_at_end.assign(busy.begin(), busy.end());
    if (event.kind == kIsWoken && std::exchange(tries, 0) > 1)
      visit({loop.start, loop.end, loop.tid, {}});
  }
  end_loop();
}

}  // namespace gpuprof
