#include "viewer-export/derive/graph/lane_sweep.h"

#include <algorithm>

#include "viewer-export/model/mpi_calls.h"

namespace gpuprof {
namespace {

using SpanKind = ThreadSpan::Kind;

constexpr size_t kDeepestNesting = 256;  // Ranges that are never ended pile up.
constexpr int64_t kShortestHiddenWait = 2'000'000;
constexpr int kFewestPauses = 3;  // Of a thread in the background.
// The last part of its life in which a thread may have been told to stop.
constexpr int64_t kStopShare = 32, kStopShareAtGil = 4;
constexpr int64_t kLongestPauseInSpin = 1'000'000;

PathKind KindOfCall(const Label& call) {
  using enum format::Role;
  if (call.api == format::Api::kMpi) {
    const bool is_local = mpi::StartsOrStops(call.name) || mpi::IsFileCall(call.name);
    return is_local ? PathKind::kHost : PathKind::kComm;
  }
  if (call.captured) return PathKind::kHost;
  if (call.role == kCopy) return PathKind::kCopy;
  const bool launches = call.role == kLaunch || call.role == kGraphLaunch || call.role == kSet;
  return launches ? PathKind::kLaunch : PathKind::kHost;
}

State StateInCall(const ThreadSpan& call) {
  if (call.form == Cost::Form::kGpuWait) return State::kGpuWait;
  return call.label->api == format::Api::kMpi ? StateOfCall(*call.label) : State::kRunning;
}

// A large pickle passes through a pipe in many short waits. A long one is for the other's work.
bool Pickles(const ThreadMoment& moment) {
  constexpr int64_t kLongestRefill = 1'000'000;
  if (!moment.pickles) return false;
  if (moment.state == State::kIo) return moment.is_folded || moment.Duration() < kLongestRefill;
  return moment.state == State::kRunning || moment.state == State::kKernel;
}

}  // namespace

LaneSweep::LaneSweep(ProcessGraph& graph, CostFinder& costs, Sorter<ThreadSpan>& spans,
                     const ThreadTeam& team, ThreadStates::Role role, Tid tid, CommonTime start,
                     const OnLaunch& on_launch)
    : graph_(graph),
      costs_(costs),
      spans_(spans),
      team_(team),
      on_launch_(on_launch),
      role_(role),
      tid_(tid),
      lane_(graph_.lanes.size()),
      writer_(graph_, lane_),
      captures_(graph_.context.captures->From(RunTime::kEarliest)) {
  if (const ThreadSpan* first = Next()) start = std::min(start, first->start);
  now_ = tid == team.main ? graph_.Start() : std::max(start, graph_.Start());
  const auto has_ended = [&](const Captures::Span& span) {
    return graph_.Common(span.end) <= now_;
  };
  captures_ = {std::ranges::partition_point(captures_, has_ended), captures_.end()};

  const bool parent_has_trace =
      team.ancestor != Pid{} && team.ancestor == graph_.context.trace.process.parent_pid;
  const Tid creator = tid == team.main        ? MainThreadOf(team.ancestor)
                      : role.creator != Tid{} ? role.creator
                                              : team.main;
  graph_.lanes.push_back({.thread = EdgeTo(tid).key,
                          .creator = EdgeTo(creator).key,
                          .leads = role.leads,
                          .ends_job = role.leads && tid == team.main});
  Edge edge = EdgeTo(creator);
  edge.is_inferred = tid == team.main ? !parent_has_trace : role.creator == Tid{};
  writer_.Await(now_, edge, Node::Op::kAwaitCreator);
  if (tid != team.main) return;
  // A script that leaves no trace starts its programs one after another.
  Edge earlier = parent_has_trace ? EdgeTo(tid) : graph_.OnHost(Meeting::kExit);
  earlier.is_inferred = !parent_has_trace;
  writer_.Await(now_, earlier, parent_has_trace ? Node::Op::kAwaitThread : Node::Op::kAwait);
}

[[gnu::noinline]] void LaneSweep::NextCapture() {
  capture_begin_ = capture_end_ = CommonTime::kMax;
  if (captures_.empty()) return;
  capture_begin_ = graph_.Common(captures_[0].begin);
  capture_end_ = graph_.Common(captures_[0].end);
  captures_ = captures_.subspan(1);
}

[[gnu::flatten]] void LaneSweep::AdvanceTo(CommonTime time) {
  for (;;) {
    for (; Next() != nullptr && Next()->start <= now_; spans_.Pop()) {
      // What begins with the next moment waits for that, as the present one may end a wait.
      if (now_ >= time && Next()->kind > SpanKind::kLaunch) return;
      Take(*Next());
    }
    if (now_ >= time) return;
    if (call_ && call_->end <= now_) CloseCall();

    CommonTime until = time;
    if (Next() != nullptr) until = std::min(until, Next()->start);
    if (!ranges_.empty()) until = std::min(until, ranges_.back().first_end);
    if (call_) until = std::min(until, call_->end);
    while (capture_end_ <= now_) NextCapture();
    const bool is_recorded = capture_begin_ <= now_;
    until = std::min(until, is_recorded ? capture_end_ : capture_begin_);
    const bool is_late = late_rank_ && late_rank_->end > now_;
    writer_.Begin(now_, !is_recorded ? Stretch{CostTable::kNotRecorded, !role_.leads}
                        : is_late    ? late_stretch_
                        : call_      ? call_stretch_
                                     : ShareOfGap(until));
    const bool is_unseen = !call_ && (moment_ == nullptr || moment_->state == State::kUnknown);
    const bool is_first = now_ == graph_.Start();
    const bool is_long = until - std::exchange(now_, until) >= kShortestHiddenWait;
    if (team_.hides_waits && is_recorded && is_unseen && is_long)
      AwaitIfSeen(Meeting::kGpuCommunication);
    // A wait that began before the window has no event in it.
    if (is_first && is_unseen && graph_.BeginsMidway()) AwaitIfSeen(Meeting::kGpuWork);
    if (is_recorded ? IsSilent() : !role_.leads) InferWaker();
    // A signal handler has events within a wait. Many short waits may have been placed as one too,
    // across events that lay between them.
    if (now_ < time && !call_ && moment_ != nullptr && AwaitsOthers(*moment_)) AwaitWaker(*moment_);
    CloseRanges();
  }
}

void LaneSweep::Take(const ThreadSpan& span) {
  switch (span.kind) {
    case SpanKind::kAwait:
      return writer_.Await(now_, span.edge);
    case SpanKind::kAwaitRank:
      return writer_.Await(now_, span.edge, Node::Op::kAwaitRank, Node::kAwaitsRank);
    case SpanKind::kAwaitThread:
      return writer_.Await(now_, span.edge, Node::Op::kAwaitThread);
    case SpanKind::kLaunch:
      has_launched_ = true;
      on_launch_(span.order, call_nesting_);
      writer_.Post(now_, span.edge);
      if (!role_.leads) writer_.Post(now_, graph_.OfProcess(Meeting::kHelperWork));
      return;
    case SpanKind::kPost:
      return writer_.Post(now_, span.edge);
    case SpanKind::kPostAnew:
      return writer_.Post(now_, span.edge, Node::Op::kPostAnew);
    case SpanKind::kRange:
    case SpanKind::kOperator:
      return Open(span);
    case SpanKind::kLateRank:
      late_rank_ = span;
      late_stretch_ = StretchOf(span);
      return;
    case SpanKind::kRetryLoop:
      return OpenRetryLoop(span);
    case SpanKind::kUnmatchedCall:
    case SpanKind::kWaitingCall:
    case SpanKind::kSpin:
    case SpanKind::kCall:
      return OpenCall(span);
  }
}

void LaneSweep::Open(const ThreadSpan& range) {
  if (range.end <= now_ || ranges_.size() == kDeepestNesting) return;
  static constexpr OpenRange kNone({}, Nesting::kNone, CommonTime::kMax, StackId::kNone, false);
  const OpenRange& outer = ranges_.empty() ? kNone : ranges_.back();
  const bool is_operator = range.kind == SpanKind::kOperator;
  ranges_.emplace_back(
      range, costs_.Inside(outer.nesting, *range.label, is_operator),
      CommonTime(std::min(outer.first_end, range.end)),
      StackId(is_operator && range.stack != StackId::kNone ? range.stack : outer.stack),
      outer.is_in_operator || is_operator);
}

// Ranges need not nest, so those inside one that has ended may go on.
void LaneSweep::CloseRanges() {
  if (ranges_.empty() || ranges_.back().first_end > now_) return;
  const bool was_in_operator = ranges_.back().is_in_operator;
  std::vector<ThreadSpan> going_on;
  for (; !ranges_.empty() && ranges_.back().first_end <= now_; ranges_.pop_back()) {
    if (ranges_.back().span.end > now_) going_on.push_back(ranges_.back().span);
  }
  for (size_t i = going_on.size(); i-- > 0;) Open(going_on[i]);
  if (!role_.leads && was_in_operator && (ranges_.empty() || !ranges_.back().is_in_operator)) {
    writer_.Post(now_, graph_.OfProcess(Meeting::kHelperWork));
  }
}

void LaneSweep::OpenCall(const ThreadSpan& call) {
  // A spin goes on until the query that succeeds, which is a call like any other.
  const bool is_spinning = call_ && call_->kind == SpanKind::kSpin;
  if (is_spinning && call.kind == SpanKind::kSpin)
    return (void)(call_->end = call.end + kLongestPauseInSpin);
  if (call_ && call_->end > now_ && !is_spinning) {
    // An unmatched call comes twice, and only the second knows its bytes.
    if (call_->kind == SpanKind::kUnmatchedCall)
      graph_.costs.Count(call_stretch_.cost, {0, call.order});
    return;
  }
  if (call_) CloseCall();
  call_ = call;
  if (call.kind == SpanKind::kSpin) call_->end = call.end + kLongestPauseInSpin;
  call_nesting_ = NestingNow();
  call_stretch_ = StretchOf(call);
  graph_.costs.Count(call_stretch_.cost, {1, call.order});
}

[[gnu::noinline]] void LaneSweep::OpenRetryLoop(const ThreadSpan& loop) {
  if (call_ && call_->end > now_) return;
  if (call_) CloseCall();
  call_stretch_ = {StretchOutsideCalls(moment_).cost, true};
  call_ = loop;
  call_nesting_ = NestingNow();
  waited_ += loop.end - loop.start;
  worked_between_waits_ = worked_;
}

void LaneSweep::CloseCall() {
  if (call_ && call_->kind == SpanKind::kSpin) {
    AwaitIfSeen(Meeting::kGpuWork);
  }
  const bool has_ended = call_ && call_->end <= now_ && call_->form != Cost::Form::kOpen;
  if (has_ended && call_->AwaitsRanks() && !role_.leads && team_.has_helpers) {
    writer_.Post(now_, graph_.OfProcess(Meeting::kHelperWork));
  }
  call_.reset();
}

Stretch LaneSweep::StretchOf(const ThreadSpan& call) {
  return {costs_.Find(
              {.kind = call.kind == SpanKind::kLateRank ? PathKind::kComm : KindOfCall(*call.label),
               .form = call.form,
               .state = StateInCall(call),
               .nesting = NestingNow(),
               .stack = call.stack,
               .call = call.label,
               .is_unmatched = call.kind == SpanKind::kUnmatchedCall,
               .lacks_core = role_.lacks_core_in_calls && StateInCall(call) == State::kComm}),
          call.kind != SpanKind::kCall};
}

Stretch LaneSweep::ShareOfGap(CommonTime& until) {
  const bool is_sampled = moment_ != nullptr && moment_->is_shared_out && until > now_;
  const auto part = is_sampled ? team_.gaps.Take(tid_, now_, until) : std::nullopt;
  if (!part) return StretchOutsideCalls(moment_);
  until = now_ + part->length;
  const ThreadMoment seen = team_.states.Describe(part->moment);
  return StretchOutsideCalls(&seen);
}

Stretch LaneSweep::StretchOutsideCalls(const ThreadMoment* seen) {
  CostFinder::Question question{.state = State::kUnknown, .nesting = NestingNow()};
  if (seen != nullptr && seen->state != State::kUnknown) {
    question.state = seen->state;
    question.call = seen->call;
    // A sample inside a launch stands for time that the call has already.
    const bool is_calls = seen->is_in_cuda && seen->state == State::kRunning;
    question.stack = is_calls || seen->is_unsampled ? own_stack_ : seen->stack;
    question.is_start_up = seen->is_start_up && !graph_.is_successor;
    question.is_turnover = seen->is_start_up ? graph_.is_successor : seen->manages_processes;
    question.pickles = Pickles(*seen);
    if (seen->is_users_region) question.region = seen->region;
    question.lacks_core =
        role_.lacks_core && (seen->is_in_openmp || seen->state == State::kBarrier);
    question.is_in_pool =
        tid_ != team_.main && !team_.states.TraitsOf(question.stack).has_user_code;
    // Most of a write to a file is CPU time, and the same remedies apply to that. A library's own
    // threads mostly use sockets, which is communication.
    if (seen->does_io && !seen->is_in_cuda && !question.is_in_pool) question.state = State::kIo;
    if (IsBlocked(question.state)) {
      const PythonWait wait = team_.states.TraitsOf(question.stack).python_wait;
      // A task that only copies bytes would hold up its event loop just as well by awaiting.
      if (wait != PythonWait::kInTask || IsBlocked(seen->state)) question.python_wait = wait;
    }
    if (seen->state == State::kComm && !seen->is_start_up) question.kind = PathKind::kComm;
  }
  if (question.stack == StackId::kNone && !ranges_.empty()) question.stack = ranges_.back().stack;
  const bool is_unplaced = question.stack == StackId::kNone && question.call == nullptr;
  if (const ThreadSpan* next = Next(); is_unplaced && next != nullptr) {
    question.stack = next->stack;
    question.call = next->label;
    question.is_before = true;
  }
  const bool may_wait =
      IsSilent() ? !role_.leads || team_.has_helpers : moment_ != nullptr && AwaitsOthers(*moment_);
  return {costs_.Find(question), may_wait, seen != nullptr && seen->waker.MayHaveNoTrace()};
}

// The thread waits for its turn, and not for the other's result. Which comes first is chance, so
// that is no edge.
bool LaneSweep::Contends(const ThreadMoment& moment) {
  if (moment.state != State::kLock) return moment.state == State::kGil;
  if (!MayAwaitWork(*moment.call)) return !moment.call->name.View().starts_with("pthread_barrier");
  return team_.states.TraitsOf(moment.stack).is_users_python;
}

bool LaneSweep::AwaitsOthers(const ThreadMoment& moment) {
  if (moment.state == State::kBarrier) return moment.is_parked;
  if (!IsBlocked(moment.state) || moment.state == State::kSleep || Contends(moment)) return false;
  return moment.waker.IsKnown() || AwaitsWork(moment);
}

bool LaneSweep::AwaitsWork(const ThreadMoment& moment) const {
  return moment.is_parked || moment.state == State::kChild ||
         (role_.leads && MayAwaitWork(*moment.call));
}

void LaneSweep::Add(const ThreadMoment& moment) {
  // Each moment usually begins where the previous one ended.
  if (std::exchange(moments_end_, moment.end) != moment.start)
    AdvanceTo(graph_.Common(moment.start));
  moment_ = &moment;
  if (moment.call == nullptr && !moment.is_in_cuda && !moment.is_unsampled)
    own_stack_ = moment.stack;
  if (moment.waker.tid != Tid{} && moment.Duration() > 1 && Contends(moment)) {
    // By the end, the holder has moved on. The middle of a wait through equal turns is often a
    // handover, and the golden section is furthest from all of those.
    constexpr double kGoldenSection = 0.618;
    AdvanceTo(
        graph_.Common(moment.start + static_cast<int64_t>(kGoldenSection * moment.Duration())));
    writer_.Await(now_, EdgeTo(moment.waker.tid), Node::Op::kHeldBy);
  }
  AdvanceTo(graph_.Common(moment.end));
  moment_ = nullptr;
  if (call_ && call_->end > now_) return;

  // Its call began before the window, or was not recorded.
  if (moment.state == State::kGpuWait && !call_) AwaitIfSeen(Meeting::kGpuWork);
  if (moment.state == State::kSleep) {
    ++naps_;
    last_naps_ = {last_naps_.second, graph_.Common(moment.start)};
  }
  gil_waits_ += static_cast<int>(moment.state == State::kGil);
  if (AwaitsOthers(moment)) return EndWait(moment);
  if (waited_ != 0 && !IsBlocked(moment.state) && !moment.is_start_up) worked_ += moment.Duration();
}

// Returns whether the trace has one.
bool LaneSweep::AwaitWaker(const ThreadMoment& moment) {
  if (moment.waker.tid != Tid{} && moment.waker.tid != tid_) {
    Edge edge = EdgeTo(moment.waker.tid);
    edge.is_inferred = moment.waker.is_inferred;
    edge.is_mutual = true;
    writer_.Await(now_, edge, Node::Op::kAwaitThread);
  } else if (moment.waker.pipe != 0) {
    Edge write = graph_.OfPipe(moment.waker.pipe);
    write.is_inferred = true;
    write.if_seen = IsSocket(moment.waker.pipe);
    writer_.Await(now_, write);
    if (moment.waker.IsInputFromPipe()) AwaitExit();  // A process's pipes close as it ends.
    if (moment.waker.IsUnsure() && AwaitsWork(moment)) InferWaker();
  } else {
    InferWaker();
    return false;
  }
  return true;
}

void LaneSweep::AwaitExit() {
  Edge exit = graph_.OnHost(Meeting::kExit);
  exit.is_inferred = exit.if_seen = true;
  writer_.Await(now_, exit);
}

void LaneSweep::EndWait(const ThreadMoment& moment) {
  if (!AwaitWaker(moment) || moment.is_start_up) return;
  waited_ += moment.Duration();
  worked_between_waits_ = worked_;
}

// A helper is taken to be set going by the thread that leads, and that to wait for any helper whose
// work ends meanwhile, as for PyTorch's autograd thread and gloo's.
[[gnu::noinline]] void LaneSweep::InferWaker() {
  const auto follow = [&](Tid tid) {
    Edge edge = EdgeTo(tid);
    edge.is_inferred = true;
    writer_.Await(now_, edge, Node::Op::kAwaitThread);
  };
  const bool is_main = tid_ == team_.main;
  // Any thread of a helper process may serve its parent.
  if (!role_.leads && !team_.main_leads) follow(MainThreadOf(team_.ancestor));
  // One that has children, as a fork server does, is told of their ends by a signal.
  if (is_main && !team_.main_leads && team_.has_children) AwaitExit();
  if (tid_ != team_.busiest && role_.leads == is_main) follow(team_.busiest);
  if (!role_.leads || !team_.has_helpers) return;
  AwaitIfSeen(Meeting::kHelperWork);
}

void LaneSweep::Finish() {
  for (AdvanceTo(now_); now_ < graph_.End();) {
    CommonTime until = call_ ? call_->end : now_;
    if (!ranges_.empty()) until = std::max(until, ranges_.back().first_end);
    if (Next() != nullptr) until = std::max(Next()->end, now_ + 1);
    if (until <= now_) break;
    AdvanceTo(std::min(until, graph_.End()));
  }
  while (Next() != nullptr) spans_.Pop();  // A call may last beyond the window.
  if (call_ && call_->AwaitsRanks()) CloseCall();
  const bool is_main = tid_ == team_.main;
  if (is_main) AdvanceTo(graph_.End());
  // A trace may go on only because the GPU does. If it ends in a wait for work that is still
  // running, the streams alone end the job.
  const bool awaits_gpu = call_ && call_->form == Cost::Form::kGpuWait && call_->end > now_;
  if ((is_main && !role_.is_seen) || awaits_gpu) AwaitIfSeen(Meeting::kGpuWork);
  LaneInfo& info = graph_.lanes[lane_];
  if (awaits_gpu && graph_.gpu_work.end >= now_) info.ends_job = false;
  info.looks_on = !has_launched_ && worked_between_waits_ < waited_ / ThreadStates::kOnlookerShare;
  const bool naps = naps_ >= kFewestPauses, takes_turns = gil_waits_ >= kFewestPauses && !is_main;
  info.is_background = naps || takes_turns;
  info.stop_from =
      is_main ? now_ : now_ - (now_ - info.start) / (takes_turns ? kStopShareAtGil : kStopShare);
  if (naps)
    info.stop_from = std::min(
        info.stop_from, std::max(last_naps_.first, now_ - (now_ - info.start) / kFewestPauses));
  // A thread that the process's end cuts short has held up nobody.
  writer_.Finish(now_, is_main || role_.has_ended ? Node::Op::kThreadEnd : Node::Op::kNone);
  if (is_main) {
    const Edge exit = graph_.OnHost(Meeting::kExit);
    graph_.nodes.Add(
        {now_, exit.key, lane_, Stretch::kSame, exit.uses, Node::Op::kPost, Node::kAwaitsRank});
  }
}

}  // namespace gpuprof
