#include "viewer-export/derive/serving/stints.h"

namespace gpuprof::serving {
namespace {

// A pool's thread that finds no job runs only its library's code, and for less than this.
constexpr int64_t kLongestLook = 1'000'000;

Stint::Awaits AwaitsOf(const ThreadMoment& moment, const StackTraits& traits) {
  using enum Stint::Awaits;
  if (moment.call == nullptr || moment.doing.activity == ActivityKind::kCompiling) return kNothing;
  if (moment.state == State::kIo) {
    if (moment.waker.IsInputFromPipe() && !moment.waker.is_inferred) return kThread;
    // A task that polls blocks its loop, but for the greenlet that is the loop.
    const bool is_loop =
        moment.task == Task::kNone || moment.call->name.View().starts_with("epoll");
    return is_loop && MayAwaitWork(*moment.call) ? kNetwork : kNothing;
  }
  // Python's locks are semaphores, and its queues and events take them in the standard library.
  const bool is_signal =
      moment.state == State::kLock && MayAwaitWork(*moment.call) && !traits.is_users_python;
  return is_signal ? kThread : kNothing;
}

}  // namespace

Stints::Stints(ThreadStates& states, Sites& sites, Sequence<Await>& awaits)
    : states_(states), sites_(sites) {
  doings_.push_back({.site = Name("[awaiting]")});
  const Name unfollowed("[too many slow requests at once to follow]");
  doings_.push_back({State::kUnknown, false, unfollowed, unfollowed});
  states.ForEach([&](const ThreadMoment& moment) { Add(moment); });
  EndThread();
  stints_.Sort();
  spells_.Sort();
  awaits.Drain([&](const Await& await) {
    const Site& site = sites.Of(nullptr, await.stack).site;
    const DoingId doing = IdOf({.function = site.without_line, .site = site.text});
    suspensions_.Add({await.start, await.end, await.task, doing});
  });
  suspensions_.Sort();
}

DoingId Stints::IdOf(const Doing& doing) {
  const auto [id, is_first] = ids_.try_emplace(doing, doings_.size());
  if (is_first) doings_.push_back(doing);
  return id->second;
}

DoingId Stints::DoingOf(const ThreadMoment& moment) {
  const auto [known, is_new] =
      known_.try_emplace({moment.stack, moment.call, moment.state, moment.is_unsampled});
  if (!is_new) return known->second;
  Doing doing{moment.state};
  if (moment.doing.activity == ActivityKind::kCompiling) {
    doing = {State::kRunning, true, moment.doing.site, moment.doing.site};
  } else if (moment.is_unsampled) {
    doing.function = doing.site = Name(kUnsampledFrame);
  } else {
    const Site& site = sites_.Of(moment.call, moment.stack).site;
    doing.function = site.without_line;
    doing.site = site.text;
  }
  return known->second = IdOf(doing);
}

void Stints::Add(const ThreadMoment& moment) {
  if (moment.tid != now_.tid) {
    EndThread();
    now_ = {.tid = moment.tid};
  }
  const StackTraits& traits = states_.TraitsOf(moment.stack);
  const bool is_observed = moment.call != nullptr && moment.call->api == format::Api::kBlocked;
  const DoingId id = DoingOf(moment);
  const Doing& doing = doings_[id];
  const Stint::Awaits awaits = AwaitsOf(moment, traits);
  // An idle loop holds up no request, whichever thread wakes it.
  const bool has_waker = IsBlocked(doing.state) && awaits != Stint::Awaits::kNetwork;
  const Stint stint{
      .start = moment.start,
      .end = moment.end,
      .tid = moment.tid,
      .waker = has_waker ? moment.waker.tid : Tid{},
      .task = moment.task,
      .doing = id,
      .awaits = awaits,
      .is_waker_inferred = moment.waker.is_inferred,
      .is_users = traits.has_user_code,
      .may_have_task = is_observed || moment.is_unsampled || moment.state == State::kRunnable};
  stints_.Add(stint);
  now_.end = moment.end;
  const bool is_openmp_worker = traits.is_in_openmp && traits.region.Empty();
  now_.runs_programs_code |= (traits.has_user_code || traits.has_python) && !is_openmp_worker;

  if (stint.awaits == Stint::Awaits::kThread) {
    EndJob();
    now_.waker = moment.waker;
    now_.has_waited = true;
    // A wait that a hook saw end with no waker has timed out.
    if (moment.waker.IsKnown() || is_observed) now_.pool = doing.function;
    return;
  }
  if (!now_.job) now_.job = {moment.start, moment.end, moment.tid, true, now_.waker};
  now_.job->end = moment.end;
  if (stint.is_users) now_.users_end = moment.end;
  if (moment.stack == StackId::kNone) return;
  if (std::exchange(now_.run_function, doing.function) != doing.function) EndRun();
  if (!now_.run) now_.run = {moment.start, moment.end, moment.tid};
  now_.run->end = moment.end;
}

void Stints::EndRun() {
  if (now_.run) spells_.Add(*now_.run);
  now_.run.reset();
}

// A request may end before the thread that served it is back at its queue.
void Stints::EndJob() {
  EndRun();
  if (now_.job && (now_.users_end || now_.job->end - now_.job->start >= kLongestLook)) {
    now_.job->end = now_.users_end.value_or(now_.job->end);
    spells_.Add(*now_.job);
  }
  now_.job.reset();
  now_.users_end.reset();
}

void Stints::EndThread() {
  EndJob();
  const bool is_one_job = !now_.has_waited && states_.RoleOf(now_.tid).has_ended;
  threads_[now_.tid] = {now_.runs_programs_code ? now_.pool : Name(),
                        now_.runs_programs_code && is_one_job, now_.end};
}

}  // namespace gpuprof::serving
