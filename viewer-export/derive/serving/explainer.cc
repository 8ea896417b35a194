#include "viewer-export/derive/serving/explainer.h"

#include <algorithm>

namespace gpuprof::serving {
namespace {

constexpr size_t kMostRecent = 4096;
// A request is a culprit, whatever else held it up, if its own work is this part of its extra time.
constexpr int64_t kCulpritsShare = 3;
// A cause is usual if a typical request spends this part of the slow one's extra time on it.
constexpr int64_t kUsualShare = 20;

bool IsOwn(Part part) { return part == Part::kWork || part == Part::kGpu; }

template <typename Key>
Key KeyWithMostTime(const std::map<Key, int64_t>& times) {
  return std::ranges::max_element(times, {}, [](auto& entry) { return entry.second; })->first;
}

}  // namespace

void Explainer::AddTypical(const Shares& shares) {
  ++typical_count_;
  for (const auto& [share, time] : shares) typical_[share.doing] += time;
}

Cause Explainer::CauseOf(DoingId id) const {
  const Doing& doing = stints_[id];
  return Cause::Of(doing.state, doing.is_compiling, doing.function, doing.site);
}

std::map<Cause, Explainer::Excess> Explainer::ExcessesOf(const Shares& shares) const {
  std::map<DoingId, std::pair<int64_t, int64_t>> times;  // All, and the request's own.
  for (const auto& [share, time] : shares) {
    times[share.doing].first += time;
    times[share.doing].second += IsOwn(share.part) ? time : 0;
  }
  std::map<Cause, Excess> excesses;
  for (const auto& [id, spent] : times) {
    const int64_t typical = typical_[id] / std::max<int64_t>(typical_count_, 1);
    const int64_t more = std::max<int64_t>(spent.first - typical, 0);
    Excess& excess = excesses[CauseOf(id)];
    excess.time += more;
    excess.typical += more != 0 ? typical : 0;
    excess.own += std::max<int64_t>(spent.second - typical, 0);
    excess.largest = std::max(excess.largest, {more, id});
  }
  return excesses;
}

void Explainer::Blame(const Shares& shares, const Cause& cause, bool is_own,
                      SlowRequest& slow) const {
  std::map<Part, int64_t> parts;
  std::map<DoingId, int64_t> waiters;
  std::map<std::pair<RequestNumber, Payload>, int64_t> owners;
  for (const auto& [share, time] : shares) {
    if (CauseOf(share.doing) != cause || (is_own && !IsOwn(share.part))) continue;
    parts[share.part] += time;
    waiters[share.waiter] += time;
    owners[{share.owner, share.owners_payload}] += time;
  }
  slow.part = KeyWithMostTime(parts);
  std::tie(slow.culprit, slow.culprits_payload) = KeyWithMostTime(owners);
  const DoingId waiter = KeyWithMostTime(waiters);
  if (waiter != kAwaiting) slow.waiter = stints_[waiter].site;
}

// The backlog that a slow request leaves is its doing too.
void Explainer::Inherit(SlowRequest& slow) const {
  auto ahead = recent_.find(slow.culprit);
  if (ahead == recent_.end() || !slow.is_usual) return;
  const SlowRequest& root = ahead->second;
  if (root.is_usual && root.culprit == kNobody) return;
  slow.state = root.state;
  slow.is_compiling = root.is_compiling;
  slow.is_usual = root.is_usual;
  slow.function = root.function;
  slow.site = root.site;
  slow.explained = std::min(slow.extra, slow.parts[Raw(slow.part)]);
  if (root.culprit == kNobody && IsOwn(root.part)) return;
  slow.culprit = root.culprit;
  slow.culprits_payload = root.culprits_payload;
}

void Explainer::Explain(const Shares& shares, SlowRequest& slow) {
  for (const auto& [share, time] : shares) slow.parts[Raw(share.part)] += time;
  const std::map<Cause, Excess> excesses = ExcessesOf(shares);
  const auto is_own = [&](const Excess& excess) {
    return excess.own > 0 && excess.own >= slow.extra / kCulpritsShare;
  };
  const auto& [cause, excess] = *std::ranges::max_element(excesses, {}, [&](const auto& entry) {
    return std::pair(is_own(entry.second) && entry.first.state != State::kRunnable,
                     entry.second.time);
  });
  const Doing& doing = stints_[excess.largest.second];
  slow.state = doing.state;
  slow.is_compiling = doing.is_compiling;
  slow.function = doing.function;
  slow.site = doing.site;
  slow.explained = std::min(excess.time, slow.extra);
  // Any delay between two threads falls into an await, so one that all pass is no rare cause.
  slow.is_usual = excess.typical > (doing.state == State::kNone ? 0 : excess.time / kUsualShare);
  Blame(shares, cause, is_own(excess), slow);
  Inherit(slow);
  if (recent_.size() == kMostRecent) recent_.erase(recent_.begin());
  recent_.emplace(slow.number, slow);
}

}  // namespace gpuprof::serving
