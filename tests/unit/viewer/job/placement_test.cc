#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/unit/viewer/times.h"
#include "viewer-export/job/runs.h"

namespace gpuprof::test {
namespace {

using format::Library;
using format::Membership;
using testing::ElementsAre;

// A process that no launcher told anything. It lives from `second` for ten.
Trace Started(const std::string& run, uint32_t pid, std::vector<Membership> memberships,
              std::vector<Pid> ancestors = {}, uint64_t second = 1) {
  return {{.process = {.run = run,
                       .lineage = run,
                       .pid = Pid{pid},
                       .started_at = HostTime{second * kSecond + pid},
                       .memberships = std::move(memberships),
                       .ancestors = std::move(ancestors)},
           .alive_at = HostTime{(second + 10) * kSecond}}};
}

std::vector<Membership> InGloo(uint64_t id, uint32_t rank, uint32_t size) {
  return {{Library::kTorch, 0, rank, size, false, true}, {Library::kTorch, id, rank, size, true}};
}

std::vector<Membership> InMpi(uint32_t rank, uint32_t size, bool is_spawned = false) {
  return {{Library::kMpi, 1, rank, size, false, size > 1 || is_spawned, is_spawned}};
}

// Each run's id and size, and then its processes as pid=rank.
std::vector<std::string> Placed(std::vector<Trace> traces) {
  std::vector<std::string> runs;
  for (const gpuprof::Run& run : GroupIntoRuns(std::move(traces))) {
    runs.push_back(fmt::format("{} of {}:", run.id, run.world_size));
    for (const Trace& trace : run.traces) {
      runs.back() += fmt::format(" {}={}", Raw(trace.process.pid), Raw(trace.process.rank));
    }
  }
  return runs;
}

TEST(Placement, WorkersOfTwoDaemonsAreSortedIntoTheirJobsByTheGroupsId) {
  EXPECT_THAT(Placed({Started("a", 1, InGloo(7, 0, 2)), Started("a", 2, InGloo(8, 0, 2)),
                      Started("b", 3, InGloo(8, 1, 2)), Started("b", 4, InGloo(7, 1, 2))}),
              ElementsAre("a of 2: 1=0 4=1", "a+1 of 2: 2=0 3=1"));
}

TEST(Placement, HelpersFollowTheirAncestorsAndAParentItsLowestRank) {
  EXPECT_THAT(Placed({Started("a", 1, InGloo(7, 0, 3)), Started("b", 2, {}),
                      Started("b", 3, InGloo(7, 2, 3), {Pid{2}}),
                      Started("b", 4, InGloo(7, 1, 3), {Pid{2}}),
                      Started("b", 6, {}, {Pid{5}, Pid{3}, Pid{2}})}),
              ElementsAre("a of 3: 1=0 2=1 4=1 3=2 6=2"));
}

TEST(Placement, AWorldOfOneHelperForEachRankAddsNoRanks) {
  EXPECT_THAT(Placed({Started("a", 1, InGloo(7, 0, 2)), Started("a", 2, InGloo(7, 1, 2)),
                      Started("a", 3, InGloo(8, 0, 2), {Pid{1}}),
                      Started("a", 4, InGloo(8, 1, 2), {Pid{2}})}),
              ElementsAre("a of 2: 1=0 3=0 2=1 4=1"));
}

TEST(Placement, AWorkerThatDiedBeforeTheGroupHadAnIdStaysInItsJob) {
  EXPECT_THAT(Placed({Started("a", 1, InGloo(7, 0, 2)), Started("a", 2, {InGloo(7, 1, 2)[0]})}),
              ElementsAre("a of 2: 1=0 2=1"));
}

TEST(Placement, SpawnedWorldsFollowTheirParentAndHaveIdsOfTheirOwn) {
  const std::vector<Trace> traces{Started("a", 1, InMpi(0, 1)), Started("b", 2, InMpi(1, 2, true)),
                                  Started("c", 3, InMpi(0, 2, true)),
                                  Started("d", 4, InMpi(0, 1, true), {}, 2)};
  EXPECT_THAT(Placed(traces), ElementsAre("a of 4: 1=0 3=1 2=2 4=3"));
  const gpuprof::Run run = GroupIntoRuns(traces).at(0);
  const auto world_of = [&](size_t rank) {
    return run.traces[rank].groups.mpi_world.value_or(Groups::Group{});
  };
  EXPECT_EQ(world_of(0).id, CommunicatorId::kWorld);
  EXPECT_EQ(world_of(1).id, world_of(2).id);
  EXPECT_EQ(std::set({world_of(0).id, world_of(1).id, world_of(3).id}).size(), 3);
  EXPECT_EQ(world_of(1).ranks->Of(1), Rank{2});
}

TEST(Placement, WorldsThatAreSpawnedAtOnceAreNotMixed) {
  const gpuprof::Run run =
      GroupIntoRuns({Started("a", 1, InMpi(0, 1)), Started("b", 2, InMpi(0, 2, true)),
                     Started("c", 3, InMpi(0, 2, true)), Started("b", 4, InMpi(1, 2, true)),
                     Started("c", 5, InMpi(1, 2, true))})
          .at(0);
  EXPECT_EQ(run.traces.at(2).process.pid, Pid{4});
  const auto& world = run.traces[2].groups.mpi_world;
  EXPECT_EQ(world ? world->ranks->Of(0) : std::nullopt, Rank{1});
}

TEST(Placement, MembersWithoutATraceAreKnownOnlyInTheWorld) {
  std::vector<Membership> memberships = InGloo(7, 2, 4);
  memberships.push_back({Library::kNccl, 9, 1, 2, true});
  const Groups groups = GroupIntoRuns({Started("a", 1, memberships)}).at(0).traces[0].groups;
  EXPECT_EQ(groups.others.at(CommunicatorId{7}).id, CommunicatorId::kWorld);
  EXPECT_EQ(groups.others.at(CommunicatorId{7}).ranks->Of(3), Rank{3});
  EXPECT_EQ(groups.others.at(CommunicatorId{9}).ranks->Of(1), Rank{2});
  EXPECT_EQ(groups.others.at(CommunicatorId{9}).ranks->Of(0), std::nullopt);
}

}  // namespace
}  // namespace gpuprof::test
