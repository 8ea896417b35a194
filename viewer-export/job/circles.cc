#include "viewer-export/job/circles.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <tuple>

namespace gpuprof {
namespace {

void Absorb(Circle& circle, const Circle& part) {
  if (part.membership.is_unique) circle.membership = part.membership;
  circle.members.insert(part.members.begin(), part.members.end());
  circle.start = std::min(circle.start, part.start);
  circle.end = std::max(circle.end, part.end);
}

// By a unique id, or else within one run id, where a rank that comes again begins another group.
std::vector<Circle> GatherByIds(const std::vector<Member>& members) {
  using Key = std::tuple<format::Library, uint64_t, uint32_t, bool, std::string_view, int64_t>;
  std::map<Key, std::vector<size_t>> open;
  std::vector<Circle> circles;
  for (const auto& [trace, own, world] : members) {
    const std::string_view run = own.is_unique ? std::string_view() : trace->process.run;
    std::vector<size_t>& alike =
        open[{own.library, own.group, own.size, own.is_spawned, run, own.is_unique ? 0 : world}];
    const Circle alone{own, {{own.rank, trace}}, world, WallStart(*trace), WallEnd(*trace)};
    const auto found = std::find_if(alike.rbegin(), alike.rend(), [&](size_t i) {
      if (alone.membership.is_unique) return true;
      return !circles[i].members.contains(alone.membership.rank) &&
             (alone.Leader().process.run_is_shared ||
              alone.start <= circles[i].end + kLaunchSlackNs);
    });
    const size_t index = found != alike.rend() ? *found : circles.size();
    if (index != circles.size()) {
      Absorb(circles[index], alone);
    } else {
      alike.push_back(index);
      circles.push_back(alone);
    }
    if (!own.is_unique && circles[index].IsComplete()) std::erase(alike, index);
  }
  return circles;
}

// `later` does not start before `earlier`.
bool MayBeOne(const Circle& earlier, const Circle& later) {
  const format::Membership &first = earlier.membership, &second = later.membership;
  const Process &one = earlier.Leader().process, &other = later.Leader().process;
  // A process that ended early may not have learnt its world's id.
  const bool ids_agree = (first.group == second.group && first.library == second.library) ||
                         first.group == 0 || second.group == 0;
  const bool runs_agree = one.run == other.run || (!one.run_is_shared && !other.run_is_shared);
  return ids_agree && runs_agree && earlier.world == later.world && first.size == second.size &&
         first.is_spawned == second.is_spawned && later.start <= earlier.end + kLaunchSlackNs &&
         std::ranges::none_of(std::views::keys(later.members),
                              [&](uint32_t rank) { return earlier.members.contains(rank); });
}

}  // namespace

std::vector<Circle> FindCircles(std::vector<Member> members) {
  std::ranges::stable_sort(members, {}, [](const Member& member) {
    return std::tuple(WallStart(*member.trace), std::string_view(member.trace->path));
  });
  // Ranks that no launcher gave an id have made up one each.
  constexpr size_t kMostCandidates = 64;
  std::vector<Circle> circles;
  std::vector<size_t> incomplete;
  for (Circle& part : GatherByIds(members)) {
    const auto candidates = incomplete | std::views::reverse | std::views::take(kMostCandidates);
    size_t found = circles.size();
    for (const size_t i : candidates) {
      if (found == circles.size() && MayBeOne(circles[i], part)) found = i;
    }
    if (found != circles.size()) {
      Absorb(circles[found], part);
    } else {
      if (!part.IsComplete()) incomplete.push_back(found);
      circles.push_back(std::move(part));
    }
  }
  return circles;
}

}  // namespace gpuprof
