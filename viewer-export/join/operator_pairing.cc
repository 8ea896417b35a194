#include "viewer-export/join/operator_pairing.h"

#include <algorithm>
#include <utility>

namespace gpuprof {

void OperatorPairing::Begin(const Event& event, Place place, bool is_range) {
  const Open begun{
      event.Get(format::Field::kId), event.label, event.Stack(), event.tid, place, is_range};
  has_ranges_ = has_ranges_ || is_range;
  if (const auto end = early_ends_.extract(begun.id)) {
    DeliverAsynchronous(begun, end.mapped(), /*open=*/false);
  } else if (thread_of_.try_emplace(begun.id, place.position.thread).second) {
    stacks_[place.position.thread].push_back(begun);
  }
}

void OperatorPairing::End(uint64_t id, Place place) {
  if (const auto found = thread_of_.find(id); found != thread_of_.end()) {
    Stack& stack = stacks_[found->second];
    if (found->second == place.position.thread) {
      while (stack.back().id != id) Detach(stack, stack.size() - 1);
      return Pop(stack, place, /*open=*/false);
    }
    Detach(stack,
           stack.rend() - std::ranges::find(stack.rbegin(), stack.rend(), id, &Open::id) - 1);
  }
  if (const auto begun = detached_.extract(id)) {
    DeliverAsynchronous(begun.mapped(), place.position.time, /*open=*/false);
  } else if (id == 0) {
    // Otherwise it began between captures, where operators are not followed.
    unpaired_ends_ += captures_.IsAllTheTime();
  } else if (!early_ends_.try_emplace(id, place.position.time).second) {
    ++unpaired_ends_;
  }
}

void OperatorPairing::Allocate(ThreadSerial thread, RunTime time, uint64_t bytes) {
  const auto found = stacks_.find(thread);
  if (found == stacks_.end() || found->second.empty() || !window_.Contains(time)) return;
  found->second.back().allocated += bytes;
}

// The limit keeps a trace that never ends its operators from taking quadratic time.
OperatorPairing::Open* OperatorPairing::InnermostRange(std::span<Open> stack) {
  constexpr size_t kDeepestNesting = 256;
  stack = stack.last(std::min(stack.size(), kDeepestNesting));
  const auto found = std::find_if(stack.rbegin(), stack.rend(), std::mem_fn(&Open::is_range));
  return found != stack.rend() ? &*found : nullptr;
}

int64_t OperatorPairing::ChargeBlock(ThreadSerial thread, const Position* innermost, int64_t time) {
  const auto owed = owed_.extract(thread);
  const int64_t back = owed ? owed.mapped() : 0;
  const auto stack = stacks_.find(thread);
  Open* block = stack != stacks_.end() ? InnermostRange(stack->second) : nullptr;
  if (block == nullptr || (innermost != nullptr && block->first.position < *innermost)) {
    return back + time;
  }
  block->self_as_range += time;
  return back;
}

void OperatorPairing::NoteEmittedRange(ThreadSerial thread, Name name) {
  if (!has_ranges_ || Depth(thread) == 0) return;
  Open& latest = stacks_[thread].back();
  if (!latest.is_range || latest.label->name != name) return;
  latest.is_range = false;
  GiveBack(stacks_[thread], latest);
  latest.self_as_range = 0;
}

// `around` are the operators that it began in.
void OperatorPairing::GiveBack(std::span<Open> around, const Open& block) {
  if (block.self_as_range == 0) return;
  Open* parent = InnermostRange(around);
  (parent != nullptr ? parent->self_as_range : owed_[block.first.position.thread]) +=
      block.self_as_range;
}

std::vector<Origin::Enclosure> OperatorPairing::OpenOn(ThreadSerial thread) const {
  std::vector<Origin::Enclosure> open;
  if (Depth(thread) == 0) return open;
  for (const Open& begun : stacks_.at(thread)) open.push_back({begun.label, begun.stack});
  return open;
}

size_t OperatorPairing::Depth(ThreadSerial thread) const {
  const auto found = stacks_.find(thread);
  return found != stacks_.end() ? found->second.size() : 0;
}

void OperatorPairing::LeaveCapture(Place place) {
  if (Depth(place.position.thread) == 0) return;
  Stack& stack = stacks_[place.position.thread];
  Stack rest = stack;
  while (!stack.empty()) Pop(stack, place, /*open=*/false);
  for (Open& begun : rest) {
    begun.first.position.time = place.position.time + 1;
    begun.children = begun.self_as_range = 0;
    begun.allocated = 0;
    thread_of_.emplace(begun.id, place.position.thread);
  }
  stack = std::move(rest);
}

void OperatorPairing::EnterCapture(Position& now, uint64_t calls_begun) {
  if (Depth(now.thread) == 0) return;
  for (Open& begun : stacks_[now.thread]) {
    ++now.order;
    begun = {begun.id, begun.label, begun.stack, begun.tid, {now, calls_begun}, begun.is_range};
  }
}

uint64_t OperatorPairing::Abandon(ThreadSerial thread) {
  uint64_t count = std::exchange(detached_, {}).size();  // Any thread may have ended these.
  if (const auto stack = stacks_.extract(thread)) {
    for (const Open& begun : stack.mapped()) count += thread_of_.erase(begun.id);
  }
  return count;
}

uint64_t OperatorPairing::AbandonAll() {
  stacks_.clear();
  return std::exchange(thread_of_, {}).size() + std::exchange(detached_, {}).size();
}

uint64_t OperatorPairing::DropUnpairedEnds() {
  return std::exchange(unpaired_ends_, 0) + std::exchange(early_ends_, {}).size();
}

void OperatorPairing::Finish(RunTime last_time) {
  for (auto& [thread, stack] : stacks_) {
    while (!stack.empty()) {
      Pop(stack, {{thread, last_time, UINT64_MAX}, UINT64_MAX}, /*open=*/true);
    }
  }
  for (const auto& [id, begun] : detached_) DeliverAsynchronous(begun, last_time, /*open=*/true);
}

void OperatorPairing::Detach(Stack& stack, size_t index) {
  const Open& begun = stack[index];
  if (index > 0) {
    stack[index - 1].children += begun.children;
    stack[index - 1].allocated += begun.allocated;
  }
  GiveBack(std::span(stack).first(index), begun);
  thread_of_.erase(begun.id);
  detached_.emplace(begun.id, begun);
  stack.erase(stack.begin() + index);
}

void OperatorPairing::Pop(Stack& stack, Place last, bool open) {
  const Open begun = stack.back();
  stack.pop_back();
  thread_of_.erase(begun.id);
  Deliver(begun, last, /*nests=*/true, open);
  if (stack.empty()) return;
  stack.back().children += cutter_.Recorded(begun.first.position.time, last.position.time);
  stack.back().allocated += begun.allocated;
}

// Nothing that its thread did meanwhile is its own, so its extent there is empty.
void OperatorPairing::DeliverAsynchronous(const Open& begun, RunTime time, bool open) {
  Place last = begun.first;
  last.position.time = std::max(time, last.position.time);
  Deliver(begun, last, /*nests=*/false, open);
}

void OperatorPairing::Deliver(const Open& begun, Place last, bool nests, bool open) {
  const Position& first = begun.first.position;
  cutter_.ForEachPart(first.time, last.position.time, nests, [&](const RangeCutter::Part& part) {
    const auto [from, to, start, end, unrecorded] = part;
    const Range range{.annotation = {begun.label},
                      .tid = begun.tid,
                      .start = start,
                      .end = end,
                      .self = nests ? end - start - unrecorded - begun.children : 0,
                      .nests = nests,
                      .open = open && to == last.position.time,
                      .first = first,
                      .last = last.position,
                      .may_hold_calls = last.calls_begun != begun.first.calls_begun,
                      .unrecorded = unrecorded};
    TorchOperator op{range, begun.stack, nests ? begun.allocated : 0};
    if (begun.is_range) op.self_as_range = nests ? begun.self_as_range : range.Duration();
    output_.OnOperator(op);
  });
}

}  // namespace gpuprof
