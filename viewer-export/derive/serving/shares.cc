#include "viewer-export/derive/serving/shares.h"

namespace gpuprof::serving {
namespace {

using Open = Owners::Open;
using Thread = Owners::Thread;
using Awaits = Stint::Awaits;

// Each open request costs time at every event, so beyond these the further ones are not split.
constexpr size_t kMostFollowed = 1024;
constexpr int kMostLinks = 5;
// How long after a batch its members end, and how far apart if its end is not seen.
constexpr int64_t kBatchDelay = 2'000'000, kBatchSpread = 500'000;

// Tells what holds a request up at the owners' present time.
class Judge {
 public:
  Judge(const Stints& stints, Owners& owners) : stints_(stints), owners_(owners) {}

  Share ShareOf(const Open& request) {
    const Thread* home = owners_.At(request.end_tid);
    const Thread* helper = owners_.HelperOf(request);
    if (home != nullptr && owners_.OwnerOf(*home) == &request) {
      const Stint& stint = home->stint;
      if (stint.awaits != Awaits::kThread || stint.waker != Tid{}) return OfOwn(request, *home);
      if (helper != nullptr) return OfOwn(request, *helper);
      return InPool(request).value_or(OfOwn(request, *home));
    }
    if (helper != nullptr) return OfOwn(request, *helper);

    const bool is_busy = home != nullptr && home->stint.awaits == Awaits::kNothing;
    const bool awaits_home = is_busy && (request.was_helped || StateOf(*home) == State::kGil ||
                                         request.tid != request.end_tid);
    if (const auto share = awaits_home ? std::nullopt : InPool(request)) return *share;
    if (!is_busy) return {Part::kAwait, kAwaiting};
    const bool is_handed = request.tid != request.end_tid;
    if (is_handed && SharesWork(request, *home)) return OfOwn(request, *home);
    const Part part = is_handed ? Part::kQueue : Part::kEventLoop;
    return Behind(request, *home, StateOf(*home) == State::kGil ? Part::kGil : part);
  }

 private:
  State StateOf(const Thread& thread) const { return stints_[thread.stint.doing].state; }

  // The thread that `thread` waits for, directly or not, or else itself. A library's own threads
  // count as a part of the call that waits for them.
  const Thread& Awaited(const Thread& thread) const {
    const Thread* last = &thread;
    for (int link = 0; link < kMostLinks; ++link) {
      const Thread* next = owners_.WakerOf(*last);
      if (next == nullptr || next == &thread) break;
      const bool is_idle = next->stint.awaits != Awaits::kNothing && next->stint.waker == Tid{};
      const bool is_gil = StateOf(*last) == State::kGil;
      // A holder of the GIL is not waiting for anything.
      if (is_gil ? IsBlocked(StateOf(*next)) && StateOf(*next) != State::kGil
                 : (!next->stint.is_users && owners_.OwnerOf(*next) == nullptr) ||
                       (is_idle && last->stint.awaits != Awaits::kNothing)) {
        break;
      }
      last = next;
    }
    return *last;
  }

  Share Behind(const Open& request, const Thread& thread, Part part) const {
    const Thread& awaited = Awaited(thread);
    const Open* owner = owners_.OwnerOf(awaited);
    if (owner == nullptr) owner = owners_.OwnerOf(thread);
    if (owner == nullptr || owner == &request) return {part, awaited.stint.doing};
    return {part, awaited.stint.doing, kAwaiting, owner->number, owner->payload};
  }

  // `thread` works for the request.
  Share OfOwn(const Open& request, const Thread& thread) const {
    const Stint& stint = thread.stint;
    const State state = StateOf(thread);
    const Thread& awaited = Awaited(thread);
    Part part = Part::kWork;
    if (state == State::kGpuWait) part = Part::kGpu;
    if (state == State::kGil) part = Part::kGil;
    if (state == State::kLock && stint.awaits == Awaits::kNothing) part = Part::kLock;
    if (&awaited == &thread) return {part, stint.doing};
    if (part == Part::kWork) {
      const Thread& worker = *owners_.WakerOf(thread);
      const Open* owner = owners_.OwnerOf(worker);
      if (owner != nullptr && owner != &request && !SharesWork(request, worker)) {
        part = Part::kQueue;
      } else if (StateOf(worker) == State::kGil) {
        part = Part::kGil;
      } else if (StateOf(worker) == State::kLock && worker.stint.awaits == Awaits::kNothing) {
        part = Part::kLock;
      } else {
        return {StateOf(awaited) == State::kGpuWait ? Part::kGpu : part, awaited.stint.doing};
      }
    }
    Share share = Behind(request, awaited, part);
    share.waiter = stint.doing;
    return share;
  }

  // A batch is work that began after the request did, and that the request ends with.
  bool SharesWork(const Open& request, const Thread& thread) const {
    const Open* owner = owners_.OwnerOf(thread);
    if (owner == nullptr || request.was_helped || request.start > thread.stint.start) return false;
    if (request.start <= thread.turn_start || thread.pool.Empty()) {
      if (std::abs(request.end - owner->end) <= kBatchSpread) return true;
    }
    const std::optional<Spell>& job = thread.job;
    return job && owner->helped_until == job->end && owner->end >= job->end - kBatchDelay &&
           request.start <= job->start &&
           std::abs(request.end - job->end) <= kBatchDelay + (job->end - job->start) / 50;
  }

  // A request that no thread works for is in a batch, or is queued if a pool has no idle thread.
  std::optional<Share> InPool(const Open& request) {
    std::map<Name, const Thread*> longest;  // Null for a pool with an idle thread.
    for (const Thread* thread : owners_.Pooled()) {
      if (SharesWork(request, *thread)) return OfOwn(request, *thread);
      const Thread*& blocker = longest.try_emplace(thread->pool, thread).first->second;
      if (thread->stint.awaits == Awaits::kThread) {
        blocker = nullptr;
      } else if (blocker != nullptr && thread->turn_start < blocker->turn_start) {
        blocker = thread;
      }
    }
    for (const auto& [pool, blocker] : longest) {
      if (blocker != nullptr && owners_.OwnerOf(*blocker) != nullptr) {
        return Behind(request, *blocker, Part::kQueue);
      }
    }
    return std::nullopt;
  }

  const Stints& stints_;
  Owners& owners_;
};

// Adds up the shares of one request, and gives its awaits their lines.
//
// A busy loop holds a task up only once what it awaits is ready, and that moment is not recorded.
// But if the loop falls idle and the await goes on for as long again, it was not ready.
class Ledger {
 public:
  void BeginAwait(const Suspension& await) {
    awaits_.emplace(await.end, await);
    is_stale_ = true;
  }

  void Add(Share share, RunTime now, int64_t time) {
    for (; !awaits_.empty() && awaits_.begin()->first <= now; is_stale_ = true) {
      awaits_.erase(awaits_.begin());
    }
    if (std::exchange(is_stale_, false)) Choose();
    if (chosen_ && share.part == Part::kEventLoop) {
      doubtful_[share] += time;
      doubtful_time_ += time;
      return;
    }
    if (chosen_ && share.part == Part::kAwait) {
      const auto [end, doing] = *chosen_;
      share.doing = doing;
      if (doubtful_time_ <= end - now) {
        time += std::exchange(doubtful_time_, 0);
        doubtful_.clear();
      }
    }
    KeepDoubtful();
    shares_[share] += time;
  }

  const Shares& Close() {
    KeepDoubtful();
    return shares_;
  }

 private:
  // Of the awaits of a task and its children, the innermost is the first to end. But one that is
  // far shorter than another may be a bystander's, such as a heartbeat's.
  void Choose() {
    constexpr int64_t kLeastShare = 4;
    int64_t longest = 0;
    for (const auto& [end, await] : awaits_) longest = std::max(longest, end - await.start);
    const auto first = std::ranges::find_if(awaits_, [&](const auto& entry) {
      return entry.first - entry.second.start >= longest / kLeastShare;
    });
    decltype(chosen_) next;
    if (first != awaits_.end()) next = {first->first, first->second.doing};
    if (std::exchange(chosen_, next) != next) KeepDoubtful();
  }

  void KeepDoubtful() {
    for (const auto& [share, time] : doubtful_) shares_[share] += time;
    doubtful_.clear();
    doubtful_time_ = 0;
  }

  std::multimap<RunTime, Suspension> awaits_;  // Those that are open, by their ends.
  std::optional<std::pair<RunTime, DoingId>> chosen_;
  bool is_stale_ = false;
  Shares shares_, doubtful_;
  int64_t doubtful_time_ = 0;
};

}  // namespace

void ShareOut(const Sorter<Span>& spans, const std::unordered_set<Tid>& homes, const Stints& stints,
              const std::function<bool(const Open&)>& wanted,
              const std::function<void(const Open&, const Shares&)>& visit) {
  Owners owners(stints, homes);
  Judge judge(stints, owners);
  auto ranges = spans.Read();
  auto spells = stints.ReadSpells();
  auto moments = stints.ReadStints();
  auto awaits = stints.ReadSuspensions();
  const auto start_of = [](auto& reader) {
    return reader.Front() != nullptr ? reader.Front()->start : RunTime::kMax;
  };
  std::map<RequestNumber, Ledger> followed;
  for (RunTime now{}; ranges.Front() != nullptr || owners.FirstToEnd() != nullptr;) {
    const Open* ending = owners.FirstToEnd();
    const RunTime end = ending != nullptr ? ending->end : RunTime::kMax;
    const RunTime next =
        std::min({start_of(ranges), start_of(spells), start_of(moments), start_of(awaits), end});
    if (next > now) owners.Settle();
    for (auto entry = followed.begin(); next > now && entry != followed.end(); ++entry) {
      entry->second.Add(judge.ShareOf(*owners.Find(entry->first)), now, next - now);
    }
    owners.MoveTo(now = next);
    if (ending != nullptr && now == end) {
      if (const auto ledger = followed.extract(ending->number))
        visit(*ending, ledger.mapped().Close());
      owners.EndRequest(ending->number);
    } else if (now == start_of(ranges)) {
      if (!ranges.Front()->is_request) {
        owners.BeginPart(*ranges.Front());
      } else if (const Open& request = owners.BeginRequest(*ranges.Front()); wanted(request)) {
        if (followed.size() < kMostFollowed) {
          followed.try_emplace(request.number);
        } else {
          visit(request, {{{Part::kWork, kNotFollowed}, request.Duration()}});
        }
      }
      ranges.Pop();
    } else if (now == start_of(spells)) {
      owners.BeginSpell(*spells.Front());
      spells.Pop();
    } else if (now == start_of(awaits)) {
      // One that outlasts its request is a child's, which the request did not wait for.
      const Open* request = owners.OfTask(awaits.Front()->task);
      if (request != nullptr && awaits.Front()->end <= request->end) {
        const auto ledger = followed.find(request->number);
        if (ledger != followed.end()) ledger->second.BeginAwait(*awaits.Front());
      }
      awaits.Pop();
    } else {
      owners.BeginStint(*moments.Front());
      moments.Pop();
    }
  }
}

}  // namespace gpuprof::serving
