#include "viewer-export/derive/thread_states.h"

#include <algorithm>

namespace gpuprof {
namespace {

// Two threads that share a core each wait for half of the time.
constexpr double kStarvedShare = 0.25;

Traces TracesOfRank(const Job& job, Rank rank) {
  return std::ranges::equal_range(job.share, rank, {}, [](auto& t) { return t.process.rank; });
}

}  // namespace

void ThreadStates::Begin(const TraceContext& context) {
  context_ = &context;
  has_relatives_ = TracesOfRank(job_, context.trace.process.rank).size() > 1;
}

void ThreadStates::OnCall(const Call& call) {
  const State state = is_demanded_ ? StateOfCall(*call.label) : State::kNone;
  if (state == State::kNone) return;
  drives_others_ = true;
  new (items_.Room()) Item{{.start = call.Start(),
                            .end = call.end,
                            .tid = call.tid,
                            .state = state,
                            .stack = call.stack,
                            .call = call.label,
                            .task = call.task},
                           Kind::kCall};
}

// For NCCL, the times are those of a kernel.
void ThreadStates::OnCommunication(const Communication& communication) {
  if (communication.call.label->api == format::Api::kMpi) OnCall(communication.call);
}

void ThreadStates::OnWait(const Wait& wait) {
  if (!is_demanded_) return;
  Moment moment{wait.Start(), wait.end,   wait.tid, StateOfWait(*wait.label),
                wait.stack,   wait.label, 1,        wait.waker};
  moment.task = wait.task;
  items_.Add({.moment = moment, .kind = Kind::kWait, .cpu = wait.cpu, .rest = wait.folded});
  moment.start = moment.end;
  if (wait.off_cpu) items_.Add({moment, Kind::kReading, true, *wait.off_cpu});
  Thread& thread = threads_[wait.tid];
  thread.is_seen = true;
  // GNU's runtime sleeps where no hook sees it.
  if (wait.label->api == format::Api::kBlocked && wait.folded != 0) thread.may_be_in_openmp = true;
  threads_explain_waits_ = threads_explain_waits_ || wait.waker.IsKnown();
}

void ThreadStates::OnSample(const Sample& sample) {
  if (!is_demanded_) return;
  const State state =
      sample.state == State::kKernel || sample.state == State::kGc ? sample.state : State::kNone;
  new (items_.Room()) Item{{.start = sample.time,
                            .end = sample.time,
                            .tid = sample.tid,
                            .state = state,
                            .stack = sample.stack,
                            .task = sample.task},
                           Kind::kSample,
                           sample.off_cpu.has_value(),
                           sample.off_cpu.value_or(OffCpu{}),
                           sample.sampled,
                           sample.unsampled};
  Thread& thread = threads_[sample.tid];
  thread.is_seen = true;
  thread.cpu += sample.sampled + sample.unsampled;
  thread.may_be_in_openmp = thread.may_be_in_openmp || sample.HasStack();
}

void ThreadStates::OnPipeUse(const PipeUse& use) {
  if (is_demanded_ && use.input != 0) reads_.Add(use);
}

void ThreadStates::OnThreadStart(const ThreadStart& start) {
  if (!is_demanded_) return;
  items_.Add({{start.time, start.time, start.tid}, Kind::kStart});
  Thread& thread = threads_[start.tid];
  thread.creator = start.creator;
  thread.has_start = true;
}

void ThreadStates::OnThreadEnd(Tid tid, RunTime time) {
  if (!is_demanded_) return;
  items_.Add({{time, time, tid}, Kind::kEnd});
  threads_[tid].has_ended = true;
}

void ThreadStates::End() {
  items_.Sort();
  reads_.Sort();
  if (is_demanded_) ChooseLeaders();
  SweepAll();
  witnesses_.Sort();
  for (const auto& [tid, thread] : threads_) {
    if (thread.may_be_in_openmp && thread.creator != Tid{}) threads_explain_waits_ = true;
  }
}

void ThreadStates::ForgetTrace() {
  is_demanded_ = threads_explain_waits_ = drives_others_ = false;
  items_.Clear();
  reads_.Clear();
  moments_.Clear();
  witnesses_.Clear();
  threads_ = {};
  traits_.Clear();
}

// A worker process is a copy of its parent, or has a name from Python's multiprocessing. A fork
// server between them may have no trace. One that outlives its parent by far is a daemon.
void ThreadStates::ChooseLeaders() {
  const Process& own = context_->trace.process;
  const Pid ancestor = job_.families.TracedAncestorOf(own);
  const bool is_worker = std::ranges::any_of(TracesOfRank(job_, own.rank), [&](const Trace& other) {
    const HostTime midlife = own.started_at + (context_->trace.LastSeen() - own.started_at) / 2;
    return other.process.pid == ancestor && other.LastSeen() >= midlife &&
           (other.process.command == own.command || !context_->names.process.Empty());
  });
  busiest_ = MainThreadOf(own.pid);
  if (is_worker && !drives_others_) return;
  Thread& main = threads_[MainThreadOf(own.pid)];
  std::pair<uint64_t, Tid> busiest{};
  for (const auto& [tid, thread] : threads_) busiest = std::max(busiest, {thread.cpu, tid});
  const uint64_t most = busiest.first;
  const bool looks_on = main.has_ended || main.cpu < most / kOnlookerShare;
  for (auto& [tid, thread] : threads_) thread.leads = looks_on && thread.cpu >= most / 2;
  main.leads = true;
  if (looks_on && most != 0) busiest_ = busiest.second;
}

size_t ThreadStates::Leaders() const {
  return std::ranges::count_if(threads_, [](auto& t) { return t.second.IsInVerdict(); });
}

// A wait for many descriptors does not say which ended it, but the thread reads that one next.
Moment ThreadStates::WithPipe(Moment wait) {
  constexpr int64_t kTimeToRead = 1'000'000;
  if (wait.state != State::kIo || wait.waker.IsKnown() || !MayAwaitWork(*wait.call)) return wait;
  const PipeUse end{wait.tid, wait.end};
  while (reads_.Front() != nullptr && ByThreadAndTime()(*reads_.Front(), end)) reads_.Pop();
  const PipeUse* read = reads_.Front();
  if (read == nullptr || read->tid != wait.tid || read->time - wait.end > kTimeToRead) return wait;
  wait.waker = {.pipe = read->input, .is_inferred = true};
  threads_explain_waits_ = true;
  return wait;
}

// Follows one thread, from its start to its end.
void ThreadStates::Sweep(Sorter<Item>::Reader& items) {
  const Item first = *items.Front();
  const Tid tid = first.moment.tid;
  const bool has_start = first.kind == Kind::kStart;
  const Window recorded = context_->recorded;
  RunTime now = recorded.Clamp(first.moment.start - (first.kind == Kind::kSample ? first.cpu : 0));
  Thread& thread = threads_.at(tid);
  double runnable = 0;
  const auto keep = [&](const Moment& moment) {
    moments_.Add(moment);
    if (moment.state == State::kRunnable) runnable += moment.Duration();
  };
  StateSweep sweep(tid, now, thread.has_start, keep, &witnesses_);
  std::span<const Captures::Span> captures = context_->captures->From(now);
  sweep.Skip(now, captures.empty() ? RunTime::kForEver : captures[0].begin);
  const auto reach = [&](RunTime time) {
    for (; !captures.empty() && captures[0].end < time; captures = captures.subspan(1)) {
      sweep.Skip(captures[0].end, captures.size() > 1 ? captures[1].begin : RunTime::kForEver);
    }
    now = std::max(now, time);
  };

  bool has_ended = false;
  RunTime last_end = now;
  for (const Item* item = &first; item != nullptr && item->moment.tid == tid;
       items.Pop(), item = items.Front()) {
    const Moment& moment = item->moment;
    if (item->kind == Kind::kStart && item != &first && (has_ended || has_start)) break;
    if (moment.start > recorded.to) continue;
    reach(moment.start);
    has_ended = item->kind == Kind::kEnd || has_ended;
    if (item->kind == Kind::kCall) sweep.AddCall(moment);
    if (item->kind == Kind::kWait) sweep.AddWait(WithPipe(moment), item->cpu, item->rest);
    if (item->kind == Kind::kReading) {
      sweep.AddReading(moment.start, item->reading, moment.stack);
    }
    if (item->kind == Kind::kSample) {
      sweep.AddSample({tid, moment.stack, moment.start, item->cpu, item->rest, moment.state,
                       item->has_reading ? std::optional(item->reading) : std::nullopt,
                       moment.task});
    }
    last_end = std::max(last_end, moment.end);
  }
  // Without its start, nothing says that the thread lived beyond its events.
  reach(std::min(recorded.to, has_ended ? now : has_start ? recorded.to : last_end));
  sweep.Finish(now);
  thread.lacks_core = runnable > kStarvedShare * (runnable + thread.cpu);
  thread.lacks_core_in_calls = sweep.ShareWithoutCore(State::kComm) > kStarvedShare;
}

void ThreadStates::SweepAll() {
  for (auto items = std::exchange(items_, {}).Read(); items.Front() != nullptr;) {
    const auto thread = threads_.find(items.Front()->moment.tid);
    if (thread == threads_.end() || !thread->second.is_seen || items.Front()->kind == Kind::kEnd) {
      items.Pop();
    } else {
      Sweep(items);
    }
  }
  moments_.Sort();
}

const Sequence<Moment>& ThreadStates::Moments() const {
  Invariant(is_demanded_, "the states of threads are demanded before they are read");
  return moments_;
}

Stack ThreadStates::FramesOf(const Moment& moment) const {
  if (moment.is_unsampled) return {Placeholder(kUnsampledFrame)};
  return moment.call != nullptr ? context_->stacks.OfCall(moment.stack, *moment.call)
                                : context_->stacks.OfSample(moment.stack);
}

ThreadMoment ThreadStates::Describe(const Moment& moment, const Thread& thread) {
  ThreadMoment described{moment, thread.IsInVerdict()};
  const bool is_in_mpi = moment.call != nullptr && moment.call->api == format::Api::kMpi;
  if (is_in_mpi || moment.state == State::kComm || moment.state == State::kGpuWait) {
    return described;
  }
  const StackTraits& traits = TraitsOf(moment.stack);
  described.is_in_openmp = traits.is_in_openmp;
  described.is_users_region = traits.is_users_region;
  described.is_in_cuda = traits.is_in_cuda;
  described.is_start_up = traits.is_start_up;
  described.pickles = traits.pickles;
  described.manages_processes = traits.manages_processes;
  described.region = traits.region;
  described.doing = traits.doing;
  const bool is_own_state = moment.state == State::kGil || moment.state == State::kGc;
  // A thread that loses its core while it spins would have waited anyway.
  if (traits.library_wait != State::kNone && !is_own_state) described.state = traits.library_wait;
  if (described.state == State::kKernel || described.state == State::kRunning) {
    described.does_io = moment.call != nullptr && moment.call->IsWait()
                            ? StateOfWait(*moment.call) == State::kIo && !MayAwaitWork(*moment.call)
                            : traits.does_io;
  }
  const bool waits = IsBlocked(described.state) && described.state != State::kGil;
  // Python's locks are semaphores, and its queues and events take them in the standard library.
  const bool is_python_lock = described.state == State::kLock && traits.is_users_python;
  const bool awaits_work =
      waits && !is_python_lock && (MayAwaitWork(*moment.call) || moment.waker.IsInputFromPipe());
  const bool is_library_own =
      (waits || described.state == State::kBarrier || described.state == State::kUnknown) &&
      !traits.has_user_code;
  // A pool's thread can spin for long enough to seem the busiest.
  const bool is_idle_in_pool = is_library_own && described.state == State::kBarrier &&
                               traits.region.Empty() && thread.creator != Tid{};
  described.is_parked = is_idle_in_pool || (!thread.leads && (awaits_work || is_library_own));
  return described;
}

}  // namespace gpuprof
