#include "viewer-export/job/placement.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <tuple>
#include <unordered_map>

#include "viewer-export/job/circles.h"

namespace gpuprof {
namespace {

using format::Library;
using format::Membership;

// PyTorch tells the rank first. The id comes with the backend's own group of the same members.
std::optional<Membership> WorldOf(const Process& process) {
  const Membership* world = process.World();
  if (world == nullptr || world->library == Library::kNone) return std::nullopt;
  const std::span later(world, process.memberships.data() + process.memberships.size());
  const auto named = std::ranges::find_if(later, [&](const Membership& one) {
    return one.group != 0 && one.rank == world->rank && one.size == world->size;
  });
  return named != later.end() ? *named : *world;
}

std::vector<Circle> FindWorlds(std::span<Trace> traces) {
  std::vector<Member> members, loners;
  for (Trace& trace : traces) {
    const Process& process = trace.process;
    const auto mpi = std::ranges::find(process.memberships, Library::kMpi, &Membership::library);
    if (const auto world = WorldOf(process)) {
      members.push_back({&trace, *world});
    } else if (mpi != process.memberships.end() && mpi->size == 1 && process.world_size <= 1) {
      loners.push_back({&trace, *mpi});
    }
  }
  // A world of one counts only as what may have spawned others.
  if (std::ranges::any_of(members, [](const Member& one) { return one.membership.is_spawned; })) {
    members.insert(members.end(), loners.begin(), loners.end());
  }
  return FindCircles(std::move(members));
}

class Placer {
 public:
  explicit Placer(std::span<Trace> traces) : traces_(traces), worlds_(FindWorlds(traces)) {
    for (size_t world = 0; world < worlds_.size(); ++world) {
      for (const auto& [rank, trace] : worlds_[world].members) {
        const Process& process = trace->process;
        seats_[trace] = {world, rank};
        by_pid_[{process.host, process.lineage, process.pid}].push_back(trace);
        by_family_[FamilyOf(process)].push_back(trace);
      }
    }
  }

  void Place() {
    for (size_t world = 0; world < worlds_.size(); ++world) AddToJob(world);
    // Relatives are found by what was recorded, so nothing changes until all are.
    std::vector<std::pair<Trace*, const Trace*>> helpers;
    for (Trace& trace : traces_) {
      const auto seat = seats_.find(&trace);
      if (seat != seats_.end() && !helping_.contains(seat->second.world)) continue;
      const Trace* owner = AncestorOf(trace);
      if (owner == nullptr) owner = RelativeOf(trace);
      if (owner != nullptr) helpers.emplace_back(&trace, owner);
    }
    std::map<std::string, size_t> jobs_with_id;
    for (std::vector<size_t>& job : jobs_) NumberRanks(job, jobs_with_id);
    // The members of a world of helpers may have helpers in turn.
    std::ranges::stable_partition(helpers, [&](auto& one) { return seats_.contains(one.first); });
    for (const auto& [helper, owner] : helpers) {
      helper->process.rank = owner->process.rank;
      helper->process.world_size = owner->process.world_size;
      helper->process.run = owner->process.run;
      helper->process.run_is_shared = owner->process.run_is_shared;
    }
  }

 private:
  struct Seat {
    size_t world;
    uint32_t rank;

    auto operator<=>(const Seat&) const = default;
  };
  // Processes that began as one rank of one launch on one host.
  using Family = std::tuple<std::string, std::string, std::string, Rank>;

  static Family FamilyOf(const Process& process) {
    return {process.run, process.lineage, process.host, process.rank};
  }

  // The nearest that is in a world. After an exec, that may be the process itself.
  const Trace* AncestorOf(const Trace& trace) const {
    const Process& process = trace.process;
    std::vector<Pid> pids = process.ancestors;
    if (!seats_.contains(&trace)) pids.insert(pids.begin(), process.pid);
    for (const Pid pid : pids) {
      const auto found = by_pid_.find({process.host, process.lineage, pid});
      if (found == by_pid_.end()) continue;
      const Trace* ancestor = found->second.front();
      for (const Trace* later : found->second) {
        if (later->process.started_at <= process.started_at) ancestor = later;
      }
      if (ancestor != &trace) return ancestor;
    }
    return nullptr;
  }

  // For a process that starts ranks, and for its other children: the lowest rank in its family, of
  // the first world that was not over when it began.
  const Trace* RelativeOf(const Trace& trace) const {
    const auto found = by_family_.find(FamilyOf(trace.process));
    if (found == by_family_.end()) return nullptr;
    return *std::ranges::min_element(found->second, {}, [&](const Trace* relative) {
      const Seat seat = seats_.at(relative);
      const bool is_over = worlds_[seat.world].end < WallStart(trace);
      return std::tuple(helping_.contains(seat.world), is_over, is_over ? ~seat.world : seat.world,
                        seat.rank);
    });
  }

  // The latest that was running, and by preference one from the same launch.
  std::optional<size_t> SpawnerOf(size_t spawned) const {
    std::optional<size_t> spawner;
    const auto is_kin = [&](size_t i) {
      return worlds_[i].Leader().process.lineage == worlds_[spawned].Leader().process.lineage;
    };
    for (size_t i = 0; i < spawned; ++i) {
      const bool may_be = worlds_[i].membership.library == Library::kMpi && !helping_.contains(i) &&
                          worlds_[i].Overlaps(worlds_[spawned]);
      if (may_be && (!spawner || is_kin(i) || !is_kin(*spawner))) spawner = i;
    }
    return spawner;
  }

  // The latest that ran at the same time under the same launcher's or user's id.
  std::optional<size_t> NamesakeOf(size_t world) const {
    const Process& leader = worlds_[world].Leader().process;
    for (size_t i = world; leader.run_is_shared && i-- > 0;) {
      if (worlds_[i].Leader().process.run == leader.run && worlds_[i].Overlaps(worlds_[world])) {
        return i;
      }
    }
    return std::nullopt;
  }

  void AddToJob(size_t index) {
    const Circle& world = worlds_[index];
    std::set<Seat> ancestors;
    for (const auto& [rank, trace] : world.members) {
      const Trace* ancestor = AncestorOf(*trace);
      if (ancestor != nullptr && seats_.at(ancestor).world < index) {
        ancestors.insert(seats_.at(ancestor));
      }
    }
    const std::optional<size_t> relative = world.membership.is_spawned ? SpawnerOf(index)
                                           : ancestors.empty()         ? NamesakeOf(index)
                                                                       : ancestors.begin()->world;
    job_of_.push_back(relative ? job_of_[*relative] : jobs_.size());
    if (!relative) jobs_.emplace_back();
    // Each rank may have a helper, such as one that saves checkpoints, in a group of their own.
    if (relative && !world.membership.is_spawned && ancestors.size() == world.members.size() &&
        world.membership.size <= worlds_[*relative].membership.size) {
      helping_.insert(index);
    } else {
      jobs_[job_of_.back()].push_back(index);
    }
  }

  // The largest world keeps its ranks, and the others follow, the spawned ones in their order.
  void NumberRanks(std::vector<size_t>& job, std::map<std::string, size_t>& jobs_with_id) {
    std::ranges::stable_sort(job, std::greater(), [&](size_t world) {
      return worlds_[world].membership.is_spawned ? 0 : worlds_[world].membership.size;
    });
    const bool is_shared = worlds_[job[0]].Leader().process.run_is_shared;
    std::string id = worlds_[job[0]].Leader().process.run;
    // One program, or one of Ray's daemons, may start job after job.
    if (const size_t earlier = is_shared ? 0 : jobs_with_id[id]++)
      id += fmt::format("+{}", earlier);
    uint32_t size = 0, first = 0;
    for (const size_t world : job) size += worlds_[world].membership.size;
    for (const size_t world : job) {
      for (const auto& [rank, trace] : worlds_[world].members) {
        trace->process.rank = Rank{first + rank};
        trace->process.world_size = size;
        trace->process.run = id;
        trace->process.run_is_shared = is_shared;
      }
      first += worlds_[world].membership.size;
    }
  }

  std::span<Trace> traces_;
  std::vector<Circle> worlds_;
  std::unordered_map<const Trace*, Seat> seats_;
  std::map<std::tuple<std::string, std::string, Pid>, std::vector<const Trace*>> by_pid_;
  std::map<Family, std::vector<const Trace*>> by_family_;
  std::vector<std::vector<size_t>> jobs_;  // The worlds of each.
  std::vector<size_t> job_of_;             // For each world.
  std::set<size_t> helping_;               // Worlds whose members have their ancestors' ranks.
};

bool IsWorldOfItsMembers(const Circle& group) {
  const std::optional<Membership> world = WorldOf(group.Leader().process);
  return world && world->library == group.membership.library &&
         world->group == group.membership.group;
}

// No library tells who a group's other members are. Those without a trace are known only if the
// group is a world, or has all of the job's ranks in their order.
GroupRanks RanksOf(const Circle& group, uint32_t world_size) {
  GroupRanks ranks{.size = group.membership.size};
  std::set<int64_t> offsets;
  for (const auto& [member, trace] : group.members) {
    ranks.recorded[member] = trace->process.rank;
    offsets.insert(int64_t{Raw(trace->process.rank)} - member);
  }
  const int64_t offset = *offsets.begin();
  if (offsets.size() == 1 && offset >= 0 &&
      (group.IsComplete() || IsWorldOfItsMembers(group) ||
       (offset == 0 && ranks.size == world_size))) {
    ranks = {.size = ranks.size, .first = static_cast<Rank>(offset)};
  }
  return ranks;
}

// The group that reports call "world": the largest of MPI's worlds and gloo's. Null if there is
// none.
const Circle* MainGroup(const std::vector<Circle>& groups) {
  const bool has_spawns =
      std::ranges::any_of(groups, [](const Circle& group) { return group.membership.is_spawned; });
  const auto weight = [&](const Circle& group) {
    const Membership& own = group.membership;
    const bool is_mpi = own.library == Library::kMpi;
    const bool may_be = is_mpi
                            ? own.size > 1 || group.Leader().process.world_size <= 1 || has_spawns
                            : own.library == Library::kTorch && IsWorldOfItsMembers(group);
    return std::tuple(may_be, !own.is_spawned, own.size, is_mpi);
  };
  const auto main = std::ranges::max_element(groups, {}, weight);
  return main != groups.end() && std::get<0>(weight(*main)) ? &*main : nullptr;
}

}  // namespace

void PlaceProcesses(std::span<Trace> traces) { Placer(traces).Place(); }

void LinkGroups(std::span<Trace> traces, uint32_t world_size) {
  std::vector<Member> members;
  for (Trace& trace : traces) {
    const std::optional<Membership> own = WorldOf(trace.process);
    const int64_t world = own ? int64_t{Raw(trace.process.rank)} - own->rank : 0;
    for (const Membership& membership : trace.process.memberships) {
      if (membership.group != 0) members.push_back({&trace, membership, world});
    }
  }
  const std::vector<Circle> groups = FindCircles(std::move(members));
  const Circle* main = MainGroup(groups);
  uint64_t salt = 0;
  for (const Circle& group : groups) {
    const Membership& own = group.membership;
    salt += 0x9E3779B97F4A7C15;
    const uint64_t id = &group == main  ? format::kWorldCommunicator
                        : own.is_unique ? own.group
                                        : own.group ^ salt;
    const Groups::Group linked{CommunicatorId{id},
                               std::make_shared<GroupRanks>(RanksOf(group, world_size))};
    for (const auto& [rank, trace] : group.members) {
      if (own.library == Library::kMpi) {
        trace->groups.mpi_world = linked;
      } else {
        trace->groups.others[CommunicatorId{own.group}] = linked;
      }
    }
  }
}

}  // namespace gpuprof
