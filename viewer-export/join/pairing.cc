#include "viewer-export/join/pairing.h"

#include <algorithm>

#include "viewer-export/base/invariant.h"

namespace gpuprof {
namespace {

using format::Field;
using format::Kind;

Annotation AnnotationOf(const Event& event) {
  return {
      event.label,  event.Get(Field::kPayload),   event.Get(Field::kSeq), event.Get(Field::kOpId),
      event.fields, event.Get<Task>(Field::kTask)};
}

Task ParentTaskOf(const Event& event) { return event.Get<Task>(format::RangeField::kParentTask); }

// Where an event of another thread falls in the thread of `first`, and not before it.
Position Later(const Position& first, RunTime time) {
  return {first.thread, std::max(time, first.time), UINT64_MAX};
}

bool BeginsRange(Kind kind) {
  return kind == Kind::kRangePush || kind == Kind::kRangeStart || kind == Kind::kRangeHeld;
}

}  // namespace

[[gnu::flatten]] void Pairing::Add(const Event& event) {
  if (event.Has(Field::kCount) && BeginsRange(event.kind)) [[unlikely]] {
    return AddHeld(event);
  }
  Thread& thread = ThreadOf(event.tid);
  Advance(thread, event.time);
  switch (event.kind) {
    case Kind::kRangePush:
      Push(thread, event);
      break;
    case Kind::kRangePop:
      Pop(thread, event.label->domain, event.Get<Task>(Field::kTask));
      break;
    case Kind::kRangeStart:
      Start(thread, thread.now, event);
      break;
    case Kind::kRangeEnd:
      End(thread, event.Get(Field::kId));
      break;
    case Kind::kMark:
      if (window_.Contains(thread.now.time)) {
        output_.OnMark({AnnotationOf(event), thread.tid, thread.now.time, thread.now});
      }
      break;
    case Kind::kCallBegin:
      BeginCall(thread, event);
      break;
    case Kind::kCallEnd:
      EndCall(thread, event.Get(Field::kResult), /*open=*/false);
      break;
    case Kind::kTransferStart:
    case Kind::kTransferEnd:
      if (!thread.calls.empty() && thread.calls.back().call.label->api == format::Api::kMpi) {
        thread.transfers.emplace_back().Read(event);
        ++stacked_;
      }
      break;
    case Kind::kOperatorBegin:
      BeginOperator(thread, event);
      break;
    case Kind::kOperatorEnd:
      operators_.End(event.Get(Field::kId), {thread.now, thread.calls_begun});
      break;
    case Kind::kTensorAllocate:
      operators_.Allocate(thread.now.thread, thread.now.time, event.Get(Field::kBytes));
      break;
    case Kind::kThreadEnd:
      EndThread(thread);
      break;
    case Kind::kGap:
      ++gaps_;
      unpaired_.abandoned += Abandon(thread) + operators_.Abandon(thread.now.thread);
      break;
    case Kind::kRangeHeld:  // Damaged: it names no capture.
      break;
    default:
      BreakInvariant("Pairing gets only the kinds that it pairs");
  }
  if (stacked_ + started_.size() + early_ends_.size() + operators_.Size() > kMaxOpen)
    EnforceLimit();
}

// A held range began between captures, and counts from the next one.
[[gnu::noinline]] void Pairing::AddHeld(const Event& event) {
  Event plain = event;
  plain.fields &= ~format::Bit(Field::kCount);
  plain.time = std::min(event.time, captures_.BeginOf(event.Get(Field::kCount)));
  if (event.kind == Kind::kRangeStart) {
    Thread& thread = ThreadOf(event.Get<Tid>(Field::kPeer));
    Start(thread, {thread.now.thread, plain.time, 0}, plain);
  }
  const uint64_t id = event.Get(Field::kId);
  if (event.kind != Kind::kRangeStart && id != 0 && held_.erase(id) == 0 &&
      held_.size() < kMaxOpen) {
    held_[id] = event.kind == Kind::kRangeHeld ? std::optional(plain) : std::nullopt;
  }
  if (event.kind != Kind::kRangeStart && event.kind != Kind::kRangeHeld) return Add(plain);
  if (started_.size() > kMaxOpen) EnforceLimit();
}

Origin Pairing::OpenAt(const Event& event) {
  Thread& thread = ThreadOf(event.tid);
  std::vector<const OpenRange*> ranges;
  for (auto range = thread.ranges.rbegin();
       range != thread.ranges.rend() && ranges.size() <= kMaxOrigin; ++range) {
    ranges.push_back(&*range);
  }
  for (size_t i = thread.started.size(); i-- > 0 && ranges.size() <= 2 * kMaxOrigin;) {
    if (const auto found = started_.find(thread.started[i]); found != started_.end()) {
      ranges.push_back(&found->second.range);
    } else {
      thread.started.erase(thread.started.begin() + i);
    }
  }
  std::ranges::reverse(ranges);
  std::ranges::stable_sort(ranges, {}, &OpenRange::first);
  if (ranges.size() > kMaxOrigin) {
    ++unpaired_.origins_cut;
    ranges.erase(ranges.begin(), ranges.end() - kMaxOrigin);
  }
  Origin open{.tid = event.tid, .operators = operators_.OpenOn(thread.now.thread)};
  for (const OpenRange* range : ranges) open.ranges.push_back({range->annotation.label});
  return open;
}

void Pairing::OnLostEvents() {
  ++gaps_;
  unpaired_.abandoned += operators_.AbandonAll();
  for (auto& [tid, thread] : threads_) unpaired_.abandoned += Abandon(thread);
  unpaired_.abandoned +=
      std::erase_if(held_, [](const auto& held) { return held.second.has_value(); });
}

Pairing::Unpaired Pairing::Finish(RunTime last_time) {
  for (auto& [id, held] : held_) {
    if (!held) continue;
    held->kind = Kind::kRangePush;
    Add(*held);
  }
  for (Thread& thread : ended_threads_) CloseAll(thread, last_time);
  for (auto& [tid, thread] : threads_) CloseAll(thread, last_time);
  for (const auto& [id, started] : started_) {
    // Any thread may have ended it, so any gap may hide its end.
    if (started.gaps_before != gaps_) {
      ++unpaired_.abandoned;
      continue;
    }
    Deliver(started.range, started.tid, Later(started.range.first, last_time), /*nests=*/false,
            /*open=*/true, /*may_hold_calls=*/true);
  }
  operators_.Finish(last_time);
  unpaired_.ends += early_ends_.size() + operators_.DropUnpairedEnds();
  unpaired_.uncut = cutter_.LeftWhole();
  return unpaired_;
}

Pairing::Thread& Pairing::ThreadOf(Tid tid) {
  if (recent_ != nullptr && recent_->tid == tid) return *recent_;
  const auto [found, is_new] = threads_.try_emplace(tid);
  recent_ = &found->second;
  if (is_new) {
    recent_->tid = tid;
    recent_->now = {ThreadSerial{++thread_count_}, RunTime::kEarliest, 0};
  }
  return *recent_;
}

void Pairing::Advance(Thread& thread, RunTime time) {
  if (time >= thread.next_edge) [[unlikely]] {
    CrossEdges(thread, time);
  }
  Charge(thread, time);
}

[[gnu::noinline]] void Pairing::CrossEdges(Thread& thread, RunTime time) {
  const size_t open = thread.ranges.size() + operators_.Depth(thread.now.thread);
  const size_t cuts = open * (captures_.Overlapping(thread.now.time, time).size() + 1);
  if (open == 0 || !cutter_.MayCut(cuts)) return SkipEdges(thread, time);
  while (time >= thread.next_edge) {
    const RunTime edge = thread.next_edge;
    if (thread.in_capture) {
      Charge(thread, edge - 1);
      LeaveCapture(thread);
    }
    CutCalls(thread);
    const std::span<const Captures::Span> later = captures_.From(edge);
    thread.next_edge = later.empty() ? RunTime::kMax : later[0].begin;
    if (time < thread.next_edge) return;
    Charge(thread, later[0].begin);
    EnterCapture(thread);
    thread.next_edge = later[0].end + 1;
  }
}

// Goes to `time` in one step, and leaves the open ranges uncut.
void Pairing::SkipEdges(Thread& thread, RunTime time) {
  if (thread.in_capture) Charge(thread, thread.next_edge - 1);
  CutCalls(thread);
  ChargeRanges(thread, cutter_.Recorded(thread.now.time, time));
  thread.now.time = std::max(time, thread.now.time);
  const std::span<const Captures::Span> later = captures_.From(time);
  thread.in_capture = !later.empty() && later[0].begin <= time;
  thread.next_edge = later.empty()       ? RunTime::kMax
                     : thread.in_capture ? later[0].end + 1
                                         : later[0].begin;
}

// What is left of each range then begins in the gap, where nothing is delivered.
void Pairing::LeaveCapture(Thread& thread) {
  CutCalls(thread);
  operators_.LeaveCapture({thread.now, thread.calls_begun});
  for (auto range = thread.ranges.rbegin(); range != thread.ranges.rend(); ++range) {
    Deliver(*range, thread.tid, thread.now, /*nests=*/true, /*open=*/false,
            range->calls_before != thread.calls_begun);
    range->first.time = thread.now.time + 1;
    range->self = 0;
  }
  thread.in_capture = false;
}

void Pairing::EnterCapture(Thread& thread) {
  thread.in_capture = true;
  for (OpenRange& range : thread.ranges) {
    ++thread.now.order;
    range = {range.annotation, thread.now, 0, thread.calls_begun, range.parent_task};
  }
  operators_.EnterCapture(thread.now, thread.calls_begun);
}

// The ends of calls are not recorded outside their capture, and must not be taken from another
// call.
void Pairing::CutCalls(Thread& thread) {
  while (!thread.calls.empty()) EndCall(thread, 0, /*open=*/true);
}

// Charging each stretch to the innermost range makes self times add up exactly, also where ranges
// of different domains overlap without nesting.
void Pairing::Charge(Thread& thread, RunTime time) {
  const RunTime before = thread.now.time;
  thread.now.time = std::max(time, before);
  ++thread.now.order;
  if (thread.in_capture) {
    ChargeRanges(thread, window_.Clamp(thread.now.time) - window_.Clamp(before));
  }
  if (!thread.calls.empty()) thread.calls.back().call.self += thread.now.time - before;
}

void Pairing::ChargeRanges(Thread& thread, int64_t time) {
  OpenRange* innermost = thread.ranges.empty() ? nullptr : &thread.ranges.back();
  time = operators_.ChargeRanges(thread.now.thread,
                                 innermost != nullptr ? &innermost->first : nullptr, time);
  if (innermost != nullptr) innermost->self += time;
}

// Under emit_nvtx a block comes as a range too, just before or just after this.
[[gnu::noinline]] void Pairing::BeginOperator(Thread& thread, const Event& event) {
  const Label& label = *event.label;
  const bool was_emitted = !thread.ranges.empty() &&
                           thread.ranges.back().annotation.Has(Field::kOpId) &&
                           thread.ranges.back().annotation.label->name == label.name;
  operators_.Begin(event, {thread.now, thread.calls_begun},
                   label.scope == format::Scope::kUserRange && !was_emitted);
}

void Pairing::Push(Thread& thread, const Event& event) {
  if (event.Has(Field::kOpId)) operators_.NoteEmittedRange(thread.now.thread, event.label->name);
  const OpenRange range{AnnotationOf(event), thread.now, 0, thread.calls_begun,
                        ParentTaskOf(event)};
  ++stacked_;
  if (const Task task = range.annotation.task; task != Task::kNone) {
    const Task outer = thread.ranges.empty() ? Task::kNone : thread.ranges.back().annotation.task;
    if (outer != Task::kNone && outer != task && outer != range.parent_task) SeparateTasks(thread);
    if (thread.has_concurrency) return thread.tasks[task].push_back(range);
  }
  if (spare_ranges_.empty()) spare_ranges_.emplace_back();
  spare_ranges_.front() = range;
  thread.ranges.splice(thread.ranges.end(), spare_ranges_, spare_ranges_.begin());
  thread.domains[event.label->domain].push_back(std::prev(thread.ranges.end()));
}

[[gnu::noinline]] void Pairing::SeparateTasks(Thread& thread) {
  thread.has_concurrency = true;
  const auto is_in_task = [](const OpenRange& r) { return r.annotation.task != Task::kNone; };
  for (auto& [domain, stack] : thread.domains) {
    std::erase_if(stack, [&](auto range) { return is_in_task(*range); });
  }
  for (const OpenRange& range : thread.ranges) {
    if (is_in_task(range)) thread.tasks[range.annotation.task].push_back(range);
  }
  thread.ranges.remove_if(is_in_task);
}

[[gnu::noinline]] bool Pairing::PopConcurrent(Thread& thread, Name domain, Task task, bool open) {
  const auto found = thread.tasks.find(task);
  if (found == thread.tasks.end()) return false;
  std::vector<OpenRange>& stack = found->second;
  const auto range = std::find_if(stack.rbegin(), stack.rend(), [&](const OpenRange& other) {
    return other.annotation.label->domain == domain;
  });
  if (range == stack.rend()) return false;
  DeliverConcurrent(*range, thread, open);
  if (range == stack.rbegin() && stack.size() > 1) {
    range[1].inner += cutter_.Recorded(range->first.time, thread.now.time);
  }
  stack.erase(std::next(range).base());
  if (stack.empty()) thread.tasks.erase(found);
  --stacked_;
  return true;
}

void Pairing::DeliverConcurrent(const OpenRange& range, const Thread& thread, bool open) {
  const Task task = range.annotation.task;
  const Position first = range.first.In(task), last = thread.now.In(task);
  int64_t inner = range.inner;
  cutter_.ForEachPart(first.time, last.time, /*nests=*/false, [&](const RangeCutter::Part& part) {
    const auto [from, to, start, end, unrecorded] = part;
    const int64_t duration = end - start - unrecorded, taken = std::min(inner, duration);
    inner -= taken;
    output_.OnRange({.annotation = range.annotation,
                     .tid = thread.tid,
                     .start = start,
                     .end = end,
                     .self = duration - taken,
                     .open = open && to == last.time,
                     .first = {first.thread, from, first.order},
                     .last = {last.thread, to, to == last.time ? last.order : UINT64_MAX},
                     .may_hold_calls = range.calls_before != thread.calls_begun,
                     .unrecorded = unrecorded,
                     .parent_task = range.parent_task,
                     .is_concurrent = true});
  });
}

void Pairing::Pop(Thread& thread, Name domain, Task task) {
  auto& stack = thread.domains[domain];
  const auto is_own = [&](auto range) { return range->annotation.task == task; };
  if (!thread.has_concurrency && !stack.empty() && !is_own(stack.back()) &&
      std::ranges::any_of(stack, is_own)) {
    SeparateTasks(thread);
  }
  if (thread.has_concurrency && PopConcurrent(thread, domain, task, /*open=*/false)) return;
  if (stack.empty()) {
    ++unpaired_.ends;
    return;
  }
  const auto range = stack.back();
  Deliver(*range, thread.tid, thread.now, /*nests=*/true, /*open=*/false,
          range->calls_before != thread.calls_begun);
  if (task != Task::kNone && range != thread.ranges.begin() && is_own(std::prev(range))) {
    std::prev(range)->inner += cutter_.Recorded(range->first.time, thread.now.time);
  }
  spare_ranges_.splice(spare_ranges_.begin(), thread.ranges, range);
  stack.pop_back();
  --stacked_;
}

[[gnu::noinline]] void Pairing::Start(Thread& thread, Position first, const Event& event) {
  const OpenRange range{AnnotationOf(event), first, 0, thread.calls_begun, ParentTaskOf(event)};
  const uint64_t id = event.Get(Field::kId);
  if (const auto end = early_ends_.extract(id)) {
    Deliver(range, thread.tid, Later(range.first, end.mapped().first), /*nests=*/false,
            /*open=*/false,
            /*may_hold_calls=*/true, end.mapped().second);
  } else if (!started_.insert_or_assign(id, StartedRange{range, thread.tid, gaps_}).second) {
    ++unpaired_.abandoned;
  } else {
    if (thread.started.size() >= thread.tidy_started_at) {
      std::erase_if(thread.started, [&](uint64_t earlier) { return !started_.contains(earlier); });
      thread.tidy_started_at = 2 * thread.started.size() + kMaxOrigin;
    }
    thread.started.push_back(id);
  }
}

[[gnu::noinline]] void Pairing::End(const Thread& thread, uint64_t id) {
  const auto found = started_.extract(id);
  if (!found) {
    if (!early_ends_.try_emplace(id, thread.now.time, thread.tid).second) ++unpaired_.ends;
    return;
  }
  const OpenRange& range = found.mapped().range;
  const bool same_thread = range.first.thread == thread.now.thread;
  Deliver(range, found.mapped().tid, same_thread ? thread.now : Later(range.first, thread.now.time),
          /*nests=*/false, /*open=*/false,
          !same_thread || range.first.order == 0 || range.calls_before != thread.calls_begun,
          thread.tid);
}

void Pairing::BeginCall(Thread& thread, const Event& event) {
  Call& call = thread.calls.emplace_back().call;
  call.label = event.label;
  call.correlation = event.Get<CorrelationId>(Field::kId);
  call.begin.thread = thread.now.thread;
  call.begin.time = thread.now.time;
  call.begin.order = thread.now.order;
  call.tid = thread.tid;
  call.stack = event.Stack();
  call.task = event.Get<Task>(Field::kTask);
  ++thread.calls_begun;
  ++stacked_;
}

void Pairing::EndCall(Thread& thread, uint32_t result, bool open) {
  if (thread.calls.empty()) {
    // Otherwise it may have been cut at the end of an earlier capture.
    unpaired_.ends += captures_.IsAllTheTime();
    return;
  }
  Communication& ended = thread.calls.back();
  Call& call = ended.call;
  call.end = open ? std::min(thread.now.time, captures_.EndAround(call.Start())) : thread.now.time;
  call.result = result;
  call.open = open;
  if (call.label->api == format::Api::kMpi) {
    ended.transfers = thread.transfers;
    ended.called_at = call.Start();
    output_.OnCommunication(ended);
    stacked_ -= thread.transfers.size();
    thread.transfers.clear();
  } else {
    output_.OnCall(call);
  }
  thread.calls.pop_back();
  --stacked_;
}

[[gnu::noinline]] void Pairing::EndThread(Thread& thread) {
  auto ended = threads_.extract(thread.tid);
  recent_ = nullptr;
  if (thread.ranges.empty() && thread.calls.empty() && thread.tasks.empty()) return;
  ended_threads_.push_back(std::move(ended.mapped()));
}

void Pairing::CloseAll(Thread& thread, RunTime last_time) {
  Advance(thread, last_time);
  CutCalls(thread);
  while (!thread.tasks.empty()) {
    auto& [task, stack] = *thread.tasks.begin();
    PopConcurrent(thread, stack.back().annotation.label->domain, task, /*open=*/true);
  }
  for (; !thread.ranges.empty(); thread.ranges.pop_back()) {
    const OpenRange& range = thread.ranges.back();
    Deliver(range, thread.tid, thread.now, /*nests=*/true, /*open=*/true,
            range.calls_before != thread.calls_begun);
  }
}

void Pairing::Deliver(const OpenRange& range, Tid tid, Position last, bool nests, bool open,
                      bool may_hold_calls, Tid end_tid) {
  cutter_.ForEachPart(range.first.time, last.time, nests, [&](const RangeCutter::Part& part) {
    const auto [from, to, start, end, unrecorded] = part;
    // The positions of a range that nests are what says how it nests.
    const bool keeps_first = nests || from == range.first.time;
    const bool keeps_last = nests || to == last.time;
    output_.OnRange({range.annotation, tid, start, end,
                     nests ? range.self : end - start - unrecorded, nests, open && to == last.time,
                     keeps_first ? range.first : Position{last.thread, from, 0},
                     keeps_last ? last : Position{last.thread, to, UINT64_MAX}, may_hold_calls,
                     nullptr, unrecorded, end_tid != tid ? end_tid : Tid{}, range.parent_task});
  });
}

[[gnu::noinline]] uint64_t Pairing::Abandon(Thread& thread) {
  size_t count = thread.ranges.size() + thread.calls.size();
  for (const auto& [task, stack] : thread.tasks) count += stack.size();
  if (count == 0) return 0;
  stacked_ -= thread.transfers.size();
  thread = {.tid = thread.tid,
            .now = thread.now,
            .calls_begun = thread.calls_begun,
            .next_edge = thread.next_edge,
            .in_capture = thread.in_capture,
            .has_concurrency = thread.has_concurrency,
            .started = std::move(thread.started)};
  stacked_ -= count;
  return count;
}

[[gnu::noinline]] void Pairing::EnforceLimit() {
  for (auto& [tid, thread] : threads_) unpaired_.over_limit += Abandon(thread);
  for (Thread& thread : ended_threads_) unpaired_.over_limit += Abandon(thread);
  ended_threads_.clear();
  unpaired_.over_limit += started_.size() + operators_.AbandonAll();
  unpaired_.ends += early_ends_.size() + operators_.DropUnpairedEnds();
  started_.clear();
  early_ends_.clear();
}

}  // namespace gpuprof
