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

// Requests that are released together end in any order, but a queue serves them as they came.
const Owners::Open* Owners::FirstFreeAfter(RunTime start, RunTime end) const {
  const int64_t blur = (end - start) / 20;
  const Open* best = nullptr;
  RunTime limit = RunTime::kMax;
  auto entry = by_end_.lower_bound({end - kSampleSlack - blur, 0});
  for (int i = 0; i < kMostCandidates && entry != by_end_.end() && entry->first <= limit;
       ++i, ++entry) {
    const Open* request = Find(entry->second);
    if (IsHelped(*request) || request->start > start + kSampleSlack) continue;
    if (best == nullptr) limit = std::max(request->end, end) + 2 * blur;
    const bool covers_more =
        best != nullptr && best->end < end && request->end - end < end - best->end;
    if (best == nullptr || covers_more || request->number < best->number) best = request;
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

bool Owners::AwaitsLock(const Stint& stint) const {
  return stints_[stint.doing].state == State::kLock && stint.awaits == Stint::Awaits::kNothing;
}

// A mutex names only who held it when the wait began, and a semaphore who held it last. But the
// first in a semaphore's queue may have seen a single release, which is the present holder's.
const Owners::Thread* Owners::WakerOf(const Thread& thread) const {
  const Stint& stint = thread.stint;
  if (stint.is_waker_inferred && AwaitsLock(stint)) {
    const auto taker = lock_takers_.find(stint.doing);
    if (taker != lock_takers_.end() && taker->second.second > stint.start) {
      return At(taker->second.first);
    }
    // One line may take several locks, so the thread's own waker goes first if it can be the
    // holder.
    const Thread* own = At(stint.waker);
    if (own != nullptr && own->stint.is_users && own->stint.awaits == Stint::Awaits::kNothing &&
        !AwaitsLock(own->stint))
      return own;
    for (const auto& [end, tid] : lock_queues_.at(stint.doing)) {
      if (end <= now_) continue;
      const Stint& first = threads_.at(tid).stint;
      return At(first.is_waker_inferred || first.waker == Tid{} ? stint.waker : first.waker);
    }
  }
  return At(stint.waker);
}

void Owners::InferTurn(Thread& thread) {
  const Stint& stint = thread.stint;
  if (const Open* request = OfTask(stint.task)) {
    if (request->end_tid != stint.tid) GiveTurn(stint.tid, request, stint.end, Evidence::kStated);
    return;
  }
  if (thread.pool.Empty()) return;
  if (const Open* request = TurnOf(thread)) {
    // The thread has gone on to another job without waiting.
    const bool outlasts = stint.end - request->end > kSampleSlack + (stint.end - stint.start) / 20;
    if (!outlasts || request->evidence == Evidence::kStated) return;
    open_.at(request->number).helped_until = now_;
  }
  GiveTurn(stint.tid, FirstFreeAfter(stint.start, stint.end), stint.end, Evidence::kRun);
}

void Owners::BeginStint(const Stint& stint) {
  Thread& thread = threads_[stint.tid];
  const Stint before = std::exchange(thread.stint, stint);
  if (AwaitsLock(before) && !AwaitsLock(stint)) lock_takers_[before.doing] = {stint.tid, now_};
  if (AwaitsLock(before)) lock_queues_[before.doing].erase({before.end, before.tid});
  if (AwaitsLock(stint)) lock_queues_[stint.doing].emplace(stint.end, stint.tid);
  const bool is_home = homes_.contains(stint.tid);
  if (const Name pool = stints_.ThreadOf(stint.tid).pool; pool != thread.pool && !is_home) {
    thread.pool = pool;
    pooled_.push_back(&thread);
  }
  std::erase(long_at_work_, &thread);
  const bool is_at_work = !thread.pool.Empty() && stint.awaits != Stint::Awaits::kThread &&
                          thread.job && thread.job->end > now_;
  if (!is_at_work && OfTask(stint.task) == nullptr) return;
  InferTurn(thread);
  if (!is_home && stint.end - stint.start > 2 * kSampleSlack) long_at_work_.push_back(&thread);
}

void Owners::Settle() {
  std::erase_if(long_at_work_, [&](const Thread* thread) { return thread->stint.end <= now_; });
  for (Thread* thread : long_at_work_) InferTurn(*thread);
}

const std::vector<const Owners::Thread*>& Owners::Pooled() {
  std::erase_if(pooled_,
                [&](const Thread* t) { return stints_.ThreadOf(t->stint.tid).end <= now_; });
  return pooled_;
}

}  // namespace gpuprof::serving
