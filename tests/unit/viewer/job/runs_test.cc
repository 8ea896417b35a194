#include "viewer-export/job/runs.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <chrono>
#include <fstream>

#include "tests/unit/viewer/times.h"
#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/input/gprof_files.h"

namespace gpuprof::test {
namespace {

using testing::ElementsAre;

Trace Lived(const std::string& run, uint32_t rank, uint32_t world_size, uint64_t from_second,
            uint64_t to_second, bool shared = false) {
  return {{.process = {.run = run,
                       .run_is_shared = shared,
                       .rank = Rank{rank},
                       .world_size = world_size,
                       .started_at = HostTime{from_second * kSecond}},
           .alive_at = HostTime{to_second * kSecond}}};
}

// Each run's id, then the ids that its processes recorded.
std::vector<std::string> Grouped(std::vector<Trace> traces) {
  std::vector<std::string> runs;
  for (const gpuprof::Run& run : GroupIntoRuns(std::move(traces))) {
    runs.push_back(run.id + ":");
    for (const Trace& trace : run.traces) runs.back() += " " + trace.process.run;
  }
  return runs;
}

TEST(Runs, SharedIdsDecideAlone) {
  EXPECT_THAT(Grouped({Lived("new", 1, 2, 5, 9, true), Lived("old", 0, 2, 1, 9, true),
                       Lived("old", 1, 2, 500, 600, true), Lived("own", 0, 2, 6, 9)}),
              ElementsAre("old: old old", "new: new", "own: own"));
}

TEST(Runs, RanksWithoutASharedIdJoinUntilOneRepeats) {
  EXPECT_THAT(Grouped({Lived("a1", 1, 2, 1, 10), Lived("a0", 0, 2, 2, 10), Lived("a0", 0, 2, 3, 4),
                       Lived("b1", 1, 2, 10, 20), Lived("b0", 0, 2, 11, 20)}),
              ElementsAre("a0: a0 a0 a1", "b0: b0 b1"));
}

TEST(Runs, DoNotJoinAcrossWorldSizesOrLifetimes) {
  EXPECT_THAT(Grouped({Lived("a", 0, 2, 1, 10), Lived("b", 1, 4, 2, 10), Lived("c", 1, 2, 20, 30),
                       Lived("d", 0, 0, 40, 50), Lived("e\n", 1, 0, 41, 50)}),
              ElementsAre("a: a", "b: b", "c: c", "d: d", "e%0A: e\n"));
}

TEST(Runs, MissingRanksAreNamed) {
  Notes notes;
  NoteMissingRanks(
      GroupIntoRuns({Lived("r", 1, 8, 0, 1), Lived("r", 1, 8, 0, 1), Lived("r", 5, 8, 0, 1)})[0],
      notes);
  EXPECT_THAT(notes.Lines(),
              ElementsAre("run r had 8 ranks, but there is no trace of ranks 0,2-4,6-7"));
}

TEST(Runs, UseTheWallClockOnlyBetweenBoots) {
  std::vector traces{Lived("r", 0, 3, 100, 200), Lived("r", 1, 3, 101, 200),
                     Lived("r", 2, 3, 7, 200)};
  traces[0].process.boot_id = traces[1].process.boot_id = "first";
  traces[2].process.boot_id = "second";
  traces[0].process.wall_offset = 1000 * kSecond;
  traces[1].process.wall_offset = 4600 * kSecond;  // The wall clock was stepped.
  traces[2].process.wall_offset = 1095 * kSecond;
  const gpuprof::Run run = GroupIntoRuns(traces)[0];
  for (const Trace& trace : run.traces) {
    EXPECT_EQ(trace.clock.ToRun(trace.process.started_at),
              RunTime{} + Raw(trace.process.rank) * kSecond);
  }
}

std::string EndedWithoutSpool(uint64_t seconds_ago, const std::string& boot_id, uint32_t pid) {
  TraceBuilder t;
  t.process.boot_id = boot_id;
  t.process.pid = static_cast<Pid>(pid);
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  t.process.wall_offset = now.count() - seconds_ago * kSecond;
  return std::string(OpenTraceInMemory("t.gprof", t.Bytes(0)).Ended());
}

TEST(Ending, NeedsARecentHeartbeatAndOnThisHostALiveProcess) {
  constexpr uint32_t kNoSuchPid = 5'000'000;
  std::string here;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> here;
  EXPECT_EQ(EndedWithoutSpool(1, "elsewhere", kNoSuchPid), "running");
  EXPECT_EQ(EndedWithoutSpool(11, "elsewhere", kNoSuchPid), "unclean");
  EXPECT_EQ(EndedWithoutSpool(1, here, getpid()), "running");
  EXPECT_EQ(EndedWithoutSpool(1, here, kNoSuchPid), "unclean");
}

}  // namespace
}  // namespace gpuprof::test
