#include "viewer-export/derive/graph/retry_loops.h"

#include <algorithm>

namespace gpuprof {
namespace {

constexpr int64_t kMostWorkShare = 4;  // After a try, as a part of its length.
constexpr size_t kFewestSleeps = 3;    // Fewer say little about what ended them.
// A thread has looked at what it waits for once it has run for so long.
constexpr int64_t kTimeToLook = 100'000;

bool IsTry(const Moment& moment) { return IsBlocked(moment.state) && MayAwaitWork(*moment.call); }

// The thread had no say in that.
bool IsHeldUp(const Moment& moment) {
  return moment.state == State::kRunnable || moment.state == State::kGil;
}

}  // namespace

// Holds back the loops of a line until they show that it polls: their lengths vary. A loop that
// sleeps once for each item of a batch is always as long.
class RetryLoops::PollingLine {
 public:
  void Add(const RetryLoop& loop, size_t tries, const Visit& visit) {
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

// Takes the events of one thread.
class RetryLoops::Follower {
 public:
  Follower(Tid tid, const Visit& visit) : visit_(visit), loop_{.tid = tid} {}

  void Add(const Event& event) {
    using enum Event::Kind;
    switch (event.kind) {
      case kHelperWorks:
        busy_.insert(event.helper);
        return;
      case kHelperPauses:
        busy_.erase(event.helper);
        return;
      case kHelperIdles:
      case kChildEnds:
        idle_.insert_or_assign(event.helper, event);
        return;
      case kWakes:
        EndLoop();
        idle_.erase(event.helper);
        return;
      case kSleeps:
      case kTimesOut:
      case kIsWoken:
        return AddTry(event);
    }
  }

  void EndLoop() {
    const size_t count = std::exchange(tries_, 0);
    if (count == 0 || !sleeps_) return;
    bool is_explained = false;
    loop_.helpers.clear();
    std::erase_if(idle_, [&](const auto& entry) {
      const Event& event = entry.second;
      if (event.time > looked_) return false;
      loop_.end = std::max(loop_.end, event.time);
      if (event.time > loop_.start) loop_.helpers.push_back(event.helper);
      // A process takes a while to go after its trace has ended.
      const bool is_process = event.kind == Event::Kind::kChildEnds;
      is_explained |= event.time > (is_process ? earlier_ends_.first : earlier_ends_.second);
      return true;
    });
    if (is_explained && count >= kFewestSleeps) return visit_(loop_);
    if (!busy_at_end_.empty())
      lines_[site_].Add({loop_.start, loop_.end, loop_.tid, busy_at_end_}, count, visit_);
  }

 private:
  void AddTry(const Event& event) {
    if (event.is_first) EndLoop();
    if (tries_++ == 0) loop_.start = event.start;
    earlier_ends_ = {earlier_ends_.second, std::exchange(loop_.end, event.time)};
    looked_ = event.looked;
    sleeps_ = event.kind == Event::Kind::kSleeps;
    site_ = event.site;
    if (sleeps_) busy_at_end_.assign(busy_.begin(), busy_.end());
    if (event.kind == Event::Kind::kIsWoken && std::exchange(tries_, 0) > 1)
      visit_({loop_.start, loop_.end, loop_.tid, {}});
  }

  const Visit& visit_;
  RetryLoop loop_;
  size_t tries_ = 0;
  bool sleeps_ = false;
  std::pair<RunTime, RunTime> earlier_ends_;  // Of the two tries before the last.
  RunTime looked_{};                          // After the last.
  std::map<Tid, Event> idle_;
  std::set<Tid> busy_;
  std::vector<Tid> busy_at_end_;
  Name site_;
  std::map<Name, PollingLine> lines_;
};

void RetryLoops::Find(ThreadStates& states, Sites& sites, const Trace& trace,
                      Families::Members children, const Visit& visit) {
  if (!states.HasHelpers()) return;
  for (Moments moments = states.Moments().Read(); moments.Front() != nullptr;)
    AddThread(moments, states, sites);
  for (const Trace* child : children) AddChild(trace, *child);
  events_.Sort();
  for (auto events = std::exchange(events_, {}).Read(); events.Front() != nullptr;) {
    const Tid tid = events.Front()->tid;
    Follower follower(tid, visit);
    for (; events.Front() != nullptr && events.Front()->tid == tid; events.Pop())
      follower.Add(*events.Front());
    follower.EndLoop();
  }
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
  int64_t allowance = -1;        // The work that may yet come before the loop's next try.
  bool is_exact = false;         // The latest try has a record of its own.
  std::optional<Event> pending;  // That try, which may yet turn out to be held up.
  int64_t since_try = 0;         // Without the time in which the thread was.
  for (; moments.Front() != nullptr && moments.Front()->tid == tid; moments.Pop()) {
    const Moment& moment = *moments.Front();
    allowance -= moment.start - latest.end;
    latest = moment;
    // Between recorded tries, a moment off the CPU may have been put down to any short wait.
    const bool is_hiccup = is_exact && moment.is_folded && moment.Duration() <= allowance;
    if (!IsTry(moment) || is_hiccup) {
      // A library's own threads spin when they have no work.
      if (!works && moment.state == State::kRunning)
        note_work(states.TraitsOf(moment.stack).has_user_code, moment.start);
      if (IsHeldUp(moment)) {
        if (pending && since_try < kTimeToLook) pending->looked = moment.end;
        continue;
      }
      allowance -= moment.Duration();
      since_try += moment.Duration();
      if (moment.state == State::kIo) AddWaker(moment, moment.start);
      continue;
    }
    if (pending) events_.Add(*pending);
    pending.reset();
    is_exact = !moment.is_folded;
    since_try = 0;
    note_work(false, moment.start);
    const Name its_site = sites.Of(moment.call, moment.stack).site.text;
    const bool is_first = std::exchange(site, its_site) != its_site || allowance < 0;
    if (is_first) idle_since = moment.start;
    const bool is_woken = moment.waker.IsKnown();
    allowance = is_woken ? -1 : moment.Duration() / kMostWorkShare;
    AddWaker(moment, idle_since);
    // An event loop's waits are for many things at once.
    if (is_woken && (is_first || moment.waker.IsUnsure())) continue;
    const Event::Kind kind = is_woken                        ? kIsWoken
                             : moment.state == State::kSleep ? kSleeps
                                                             : kTimesOut;
    pending = {tid, moment.end, kind, {}, moment.start, moment.end, is_first, site};
  }
  if (pending) events_.Add(*pending);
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

void RetryLoops::AddChild(const Trace& parent, const Trace& child) {
  const Tid waiter = MainThreadOf(parent.process.pid), helper = MainThreadOf(child.process.pid);
  events_.Add({waiter, parent.clock.ToRun(child.process.started_at), Event::Kind::kWakes, helper});
  events_.Add({waiter, parent.clock.ToRun(child.LastSeen()), Event::Kind::kChildEnds, helper});
}

}  // namespace gpuprof
