#include "viewer-export/derive/graph/thread_gaps.h"

namespace gpuprof {
namespace {

bool IsCall(const ThreadSpan& span) { return span.kind > ThreadSpan::Kind::kOperator; }

}  // namespace

const ThreadSpan* ThreadGaps::Next() {
  for (; const ThreadSpan* span = spans_.Front(); spans_.Pop()) {
    if (span->tid > tid_) break;
    if (span->tid == tid_ && span->kind >= ThreadSpan::Kind::kRange) return span;
  }
  return nullptr;
}

// Of its begin, and one more for its end. Ranges that differ only by a counter are one event.
uint64_t ThreadGaps::EventOf(const ThreadSpan& span) {
  if (IsCall(span))
    return uint64_t{Raw(span.stack)} << 32 | (span.label != nullptr ? span.label->index : 0) << 2;
  const Nesting alone =
      costs_.Inside(Nesting::kNone, *span.label, span.kind == ThreadSpan::Kind::kOperator);
  return uint64_t{Raw(span.stack)} << 32 | Raw(alone) << 2 | 2;
}

std::optional<ThreadGap> ThreadGaps::At(Tid tid, CommonTime time) {
  if (std::exchange(tid_, tid) != tid) {
    latest_ = {};
    in_call_until_ = CommonTime::kMin;
    ends_ = {};
  }
  const ThreadSpan* next = Next();
  for (; next != nullptr && next->start <= time; spans_.Pop(), next = Next()) {
    const uint64_t event = EventOf(*next);
    Pass({next->start, event});
    next->end <= time ? Pass({next->end, event + 1}) : ends_.push({next->end, event + 1});
    if (IsCall(*next)) in_call_until_ = std::max(in_call_until_, next->end);
  }
  for (; !ends_.empty() && ends_.top().time <= time; ends_.pop()) Pass(ends_.top());
  if (in_call_until_ > time || latest_.time == CommonTime::kMin) return std::nullopt;

  Bound after = ends_.empty() ? Bound{CommonTime::kMax} : ends_.top();
  if (next != nullptr && next->start < after.time) after = {next->start, EventOf(*next)};
  if (after.time == CommonTime::kMax) return std::nullopt;
  return ThreadGap{tid, latest_.time, after.time, latest_.event * 0x9E3779B97F4A7C15 + after.event};
}

}  // namespace gpuprof
