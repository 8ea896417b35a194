#include "viewer-export/derive/extra_time.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace gpuprof {
namespace {

// A line, or else a function, that explains this much of a rank's lateness ends the search.
constexpr double kLeastShare = 0.25;

// In whole nanoseconds, so that no sum depends on the order of a hash table.
using Differences = std::unordered_map<ActivityPlace, int64_t, ActivityPlace::Hash>;
using Extra = std::pair<ActivityPlace, int64_t>;

int64_t Capped(double time) { return static_cast<int64_t>(std::clamp(time, -0x1p50, 0x1p50)); }

double LateBy(const RankTotals& rank) {
  double time = 0;
  for (const auto& [members, kind] : rank.lateness) {
    if (kind.early.count != 0) time += 1.0 * kind.wait * kind.late.count / kind.early.count;
  }
  return time;
}

// On its way to the calls that it was late for, beyond the mean of the ranks that waited there.
Differences DelaysOf(const RankTotals& rank) {
  Differences delays;
  for (const auto& [members, kind] : rank.lateness) {
    if (kind.early.count == 0) continue;
    const double scale = 1.0 * kind.late.count / kind.early.count;
    for (const auto& [place, time] : kind.late.times) delays[place] += Capped(time);
    for (const auto& [place, time] : kind.early.times) delays[place] -= Capped(time * scale);
  }
  return delays;
}

// A rank's times less the mean of the others'. `all` sums the positive times of `ranks`.
Differences Beyond(const auto& own, const PlaceTimes& all, size_t ranks) {
  Differences net;
  for (const auto& [place, time] : own) net[place] = Capped(time);
  if (ranks < 2) return net;
  for (const auto& [place, time] : all) {
    int64_t& difference = net[place];
    difference -= Capped((1.0 * time - std::max<int64_t>(difference, 0)) / (ranks - 1));
  }
  return net;
}

// The largest entry of the group that has the largest sum, with that sum.
Extra LargestGroup(const Differences& differences, auto group_of) {
  struct Group {
    int64_t sum = 0;
    std::pair<int64_t, ActivityPlace> largest{INT64_MIN, {}};

    auto operator<=>(const Group&) const = default;
  };
  std::unordered_map<ActivityPlace, Group, ActivityPlace::Hash> groups;
  for (const auto& [place, time] : differences) {
    Group& group = groups[group_of(place)];
    group = {group.sum + time, std::max(group.largest, {time, place})};
  }
  Group best;
  for (const auto& [key, group] : groups) best = std::max(best, group);
  return {best.largest.second, best.sum};
}

ActivityPlace LineOf(const ActivityPlace& place) { return place; }
ActivityPlace FunctionOf(const ActivityPlace& place) {
  return place.function.Empty() ? place : ActivityPlace{place.name, place.function};
}
ActivityPlace Anywhere(const ActivityPlace& /*place*/) { return {}; }

}  // namespace

ExtraTimes::ExtraTimes(const std::map<Rank, RankTotals>& ranks) {
  for (const auto& [number, rank] : ranks) {
    if (!rank.is_read || rank.communication == 0) continue;
    ++ranks_;
    for (const auto& [place, time] : DelaysOf(rank)) delays_[place] += std::max<int64_t>(time, 0);
    for (const auto& [place, time] : rank.times) times_[place] += Capped(time);
  }
}

// The time just before the late calls is the best evidence. But the cause may lie before an earlier
// call that made no one wait, as when work overlaps a halo exchange, or on the GPU. Only the whole
// run's times show that.
std::optional<std::pair<ActivityPlace, uint64_t>> ExtraTimes::Largest(
    const RankTotals& rank) const {
  // No time leads up to a thread's first call, so only the waiting shows lateness there.
  const double late_by =
      std::max(LateBy(rank), 1.0 * rank.caused_wait / std::max<size_t>(ranks_, 1));
  const double least = std::max(1.0, kLeastShare * late_by);
  Differences evidence[] = {Beyond(DelaysOf(rank), delays_, ranks_),
                            ranks_ < 2 ? Differences() : Beyond(rank.times, times_, ranks_)};
  // The others may have done the same work before some other call.
  for (auto& [place, time] : evidence[0]) {
    if (ranks_ >= 2 && rank.times.contains(place)) time = std::min(time, evidence[1][place]);
  }
  for (const Differences& differences : evidence) {
    for (const auto group_of : {LineOf, FunctionOf}) {
      const Extra extra = LargestGroup(differences, group_of);
      if (extra.second >= least) return extra;
    }
  }
  // It is slower all over, and its worst line is the one to begin with.
  for (const Differences& differences : evidence) {
    if (LargestGroup(differences, Anywhere).second >= least) {
      return LargestGroup(differences, LineOf);
    }
  }
  return std::nullopt;
}

}  // namespace gpuprof
