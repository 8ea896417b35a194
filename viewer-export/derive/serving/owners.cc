#include "viewer-export/derive/serving/owners.h"

namespace gpuprof::serving {
namespace {

// Samples place the end of some work only to about a period.
constexpr int64_t kSampleSlack = 1'000'000;
constexpr int kMostCandidates = 64;

}  // namespace

const Owners::Open* Owners::Find(RequestNumber number) const {
  const auto found = open_.find(number);
  return found != open_.end() ? &found->second : nullptr;
}

const Owners::Open* Owners::FirstToEnd() const {
  return by_end_.empty() ? nullptr : Find(by_end_.begin()->second);
}

const Owners::Thread* Owners::At(Tid tid) const {
  const auto found = threads_.find(tid);
  return found != threads_.end() && found->second.stint.end > now_ ? &found->second : nullptr;
}

const Owners::Thread* Owners::HelperOf(const Open& request) const {
  return IsHelped(request) ? At(request.helper) : nullptr;
}

const Owners::Open* Owners::OfTask(Task task) const {
  const auto found = by_task_.find(task);
  return found != by_task_.end() ? Find(found->second) : nullptr;
}

const Owners::Open* Owners::TurnOf(const Thread& thread) const {
  const Open* request = Find(thread.turn);
  const bool lasts =
      request != nullptr && IsHelped(*request) && &threads_.at(request->helper) == &thread;
  return lasts ? request : nullptr;
}

const Owners::Open* Owners::OwnerOf(const Thread& thread) const {
  if (const Open* request = OfTask(thread.stint.task)) return request;
  if (const Open* request = TurnOf(thread)) return request;
  return HostedOwnerOf(thread);
}

// With nothing else to go by, a loop works for the request that it has just begun or is about to
// end, and a thread that is handed requests takes them in turn.
const Owners::Open* Owners::HostedOwnerOf(const Thread& thread) const {
  if (thread.hosted.empty()) return nullptr;
  const Stint& stint = thread.stint;
  const Open* latest = Find(*thread.hosted.rbegin());
  if (latest->nests && latest->task == Task::kNone) return latest;
  const bool is_handed = latest->tid != latest->end_tid;
  const bool is_alone = thread.hosted.size() == 1 && latest->task == Task::kNone && !is_handed;
  if (stint.awaits == Stint::Awaits::kNetwork) return nullptr;
  if (stint.awaits == Stint::Awaits::kThread) return is_alone ? latest : nullptr;
  if (latest->task != Task::kNone && !stint.may_have_task) return nullptr;
  const Open* first = Find(thread.hosted_by_end.begin()->second);
  return is_handed || first->end - stint.end < std::abs(stint.start - latest->start) ? first
                                                                                     : latest;
}

const Owners::Open& Owners::BeginRequest(const Requests::Instance& request) {
  const RequestNumber number = count_++;
  by_end_.emplace(request.end, number);
  if (request.payload.IsKnown()) by_payload_.emplace(request.payload, number);
  if (request.task != Task::kNone) {
    by_task_[request.task] = number;
    tasks_of_.emplace(number, request.task);
  }
  Thread& home = threads_[request.end_tid];
  home.hosted.insert(number);
  home.hosted_by_end.emplace(request.end, number);
  return open_[number] = Open{request, number};
}

void Owners::EndRequest(RequestNumber number) {
  const Open request = open_.extract(number).mapped();
  by_end_.erase({request.end, number});
  by_payload_.erase({request.payload, number});
  while (const auto task = tasks_of_.extract(number)) {
    const auto found = by_task_.find(task.mapped());
    if (found != by_task_.end() && found->second == number) by_task_.erase(found);
  }
  Thread& home = threads_.at(request.end_tid);
  home.hosted.erase(number);
  home.hosted_by_end.erase({request.end, number});
}

void Owners::BeginPart(const Requests::Instance& range) {
  const Open* request = OfTask(range.parent_task);
  const auto same = by_payload_.lower_bound({range.payload, 0});
  const auto end = by_payload_.lower_bound({range.payload, kNobody});
  if (same != end && std::next(same) == end && OfTask(range.task) == nullptr) {
    request = Find(same->second);
  }
  if (request == nullptr) return;
  if (range.task != Task::kNone) {
    by_task_[range.task] = request->number;
    tasks_of_.emplace(request->number, range.task);
  } else if (range.tid == range.end_tid && !homes_.contains(range.tid)) {
    GiveTurn(range.tid, request, range.end, Evidence::kStated);
  }
}

void Owners::GiveTurn(Tid tid, const Open* request, RunTime until, Evidence evidence) {
  if (request == nullptr) return;
  Open& open = open_.at(request->number);
  const bool goes_on = IsHelped(open) && open.helper == tid;
  if (IsHelped(open) && !goes_on && open.evidence > evidence) return;
  Thread& thread = threads_[tid];
  // A thread has several turns at once only if its ranges say so.
  if (const Open* earlier = TurnOf(thread);
      earlier != nullptr && earlier != request && earlier->evidence != Evidence::kStated) {
    open_.at(earlier->number).helped_until = now_;
  }
  if (std::exchange(thread.turn, open.number) != open.number) thread.turn_start = now_;
  open.helper = tid;
  open.helped_until = goes_on ? std::max(until, open.helped_until) : until;
  open.evidence = evidence;
  open.was_helped = true;
}

const Owners::Open* Owners::Waking(const Waker& waker) const {
  if (waker.task != Task::kNone) return OfTask(waker.task);
  const auto thread = threads_.find(waker.tid);
  if (thread == threads_.end() || thread->second.hosted.size() != 1) return nullptr;
  const Open* request = Find(*thread->second.hosted.begin());
  return request->task == Task::kNone && request->nests ? request : nullptr;
}

const Owners::Open* Owners::FirstFreeAfter(RunTime start, RunTime end) const {
  const Open* best = nullptr;
  auto entry = by_end_.lower_bound({end - kSampleSlack - (end - start) / 20, 0});
  for (int i = 0; i < kMostCandidates && entry != by_end_.end(); ++i, ++entry) {
    const Open* request = Find(entry->second);
    if (IsHelped(*request)) continue;
    if (best == nullptr || request->end - end < end - best->end) best = request;
    if (request->end >= end) break;
  }
  return best;
}

void Owners::BeginSpell(const Spell& spell) {
  const Stints::Thread& role = stints_.ThreadOf(spell.tid);
  if (homes_.contains(spell.tid) || (role.pool.Empty() && !(role.is_one_job && spell.is_job))) {
    return;
  }
  Thread& thread = threads_[spell.tid];
  if (spell.is_job) thread.job = spell;
  if (TurnOf(thread) != nullptr) return;
  if (const Open* waking = Waking(spell.waker)) {
    return GiveTurn(spell.tid, waking, spell.end, Evidence::kWaker);
  }
  GiveTurn(spell.tid, FirstFreeAfter(spell.start, spell.end), spell.end,
           spell.is_job ? Evidence::kJob : Evidence::kRun);
}

void Owners::BeginStint(const Stint& stint) {
  Thread& thread = threads_[stint.tid];
  thread.stint = stint;
  const bool is_home = homes_.contains(stint.tid);
  if (const Name pool = stints_.ThreadOf(stint.tid).pool; pool != thread.pool && !is_home) {
    thread.pool = pool;
    pooled_.push_back(&thread);
  }
  if (const Open* request = OfTask(stint.task)) {
    if (request->end_tid != stint.tid) GiveTurn(stint.tid, request, stint.end, Evidence::kStated);
  } else if (!thread.pool.Empty() && stint.awaits != Stint::Awaits::kThread && thread.job &&
             thread.job->end > now_ && TurnOf(thread) == nullptr) {
    GiveTurn(stint.tid, FirstFreeAfter(stint.start, stint.end), stint.end, Evidence::kRun);
  }
}

const std::vector<const Owners::Thread*>& Owners::Pooled() {
  std::erase_if(pooled_,
                [&](const Thread* t) { return stints_.ThreadOf(t->stint.tid).end <= now_; });
  return pooled_;
}

}  // namespace gpuprof::serving
