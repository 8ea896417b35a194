// The reports that order their own rows.
#include <gmock/gmock.h>

#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

using testing::EndsWith;

void AddMark(TraceBuilder& t, uint64_t time, const std::string& name) {
  t.Add(Kind::kMark, time, Named(name));
}

TEST(Tree, NestsRangesInTheOrderThatTheyFirstBegan) {
  TraceBuilder t;
  t.Push(0, "solve").Push(10, "setup").Pop(20);
  t.Push(20, "step")
      .Launch(21, 22, 1)
      .Push(25, "copy", "io")
      .Launch(26, 27, 2)
      .Pop(30, "io")
      .Pop(40);
  t.Push(40, "step").Pop(90).Pop(100).Push(100, "step").Launch(101, 102, 3).Pop(105);
  t.Kernel(200, 207, "k", 1).Kernel(207, 210, "k", 2).Kernel(210, 211, "k", 3);
  t.Kernel(300, 400, "no launch", 9);
  EXPECT_EQ(Read(t.Bytes(), "tree", "path level count total self gpu").rows,
            "solve | 0 | 1 | 100 | 20 | 10\n"
            "solve > setup | 1 | 1 | 10 | 10 | 0\n"
            "solve > step | 1 | 2 | 70 | 65 | 10\n"
            "solve > step > io:copy | 2 | 1 | 5 | 5 | 3\n"
            "step | 0 | 1 | 5 | 5 | 1\n");
}

TraceBuilder MarkedPhases() {
  TraceBuilder t;
  t.Push(0, "f");
  AddMark(t, 10, "a");
  t.Launch(10, 11, 1).Push(20, "g");
  AddMark(t, 22, "inner");
  t.Launch(23, 24, 2).Pop(30).Launch(50, 50, 3);
  AddMark(t, 50, "b");  // At the same time as the launches on either side of it.
  t.Launch(50, 51, 4).Pop(100);
  t.Kernel(200, 201, "k", 1).Kernel(201, 203, "k", 2).Kernel(203, 207, "k", 3);
  t.Kernel(207, 215, "k", 4);
  return t;
}

TEST(Tree, DividesARangeAtItsOwnMarks) {
  EXPECT_EQ(Read(MarkedPhases().Bytes(), "tree", "path kind total self gpu").rows,
            "f | range | 100 | 90 | 15\n"
            "f > [start] -> a | interval | 10 | 10 | 0\n"
            "f > a -> b | interval | 40 | 30 | 7\n"
            "f > g | range | 10 | 10 | 2\n"
            "f > g > [start] -> inner | interval | 2 | 2 | 0\n"
            "f > g > inner -> [end] | interval | 8 | 8 | 2\n"
            "f > b -> [end] | interval | 50 | 50 | 8\n");
}

TEST(Tree, LeavesOutIntervalsThatTheWindowCuts) {
  EXPECT_EQ(
      Read(MarkedPhases().Bytes(), "tree", "path total", {.window = {RunTime{15}, RunTime{40}}})
          .rows,
      "f | 25\n"
      "f > g | 10\n"
      "f > g > [start] -> inner | 2\n"
      "f > g > inner -> [end] | 8\n");
}

TEST(Tree, JoinsMarksOutsideRangesOnTheirOwnThread) {
  TraceBuilder t;
  for (const uint64_t time : {0, 10, 30}) AddMark(t, time, "tick");
  AddMark(t.Thread(2), 15, "tick");
  EXPECT_EQ(Read(t.Bytes(), "tree", "path count total").rows, "tick -> tick | 2 | 30\n");
}

TEST(Tree, TakesRecursionStartedRangesOpenRangesAndThreads) {
  TraceBuilder t;
  t.Push(0, "f").Start(5, "request", 1).Push(10, "f").Pop(20).End(25, 1).Push(30, "stuck");
  t.Thread(2).Push(40, "f").Pop(100);
  EXPECT_EQ(Read(t.Bytes(), "tree", "path count total self open").rows,
            "f | 2 | 160 | 80 | 1\n"
            "f > f | 1 | 10 | 10 | 0\n"
            "f > stuck | 1 | 70 | 70 | 1\n"
            "request | 1 | 20 | 20 | 0\n");
  EXPECT_THAT(Read(t.Bytes(), "tree", "thread path total", {{.by_thread = true}}).rows,
              EndsWith("1 | request | 20\n2 | f | 60\n"));
}

TEST(Tree, KeepsARangeThatOutlivesItsParentUnderIt) {
  TraceBuilder t;
  t.Push(0, "a", "x").Push(10, "b", "y").Pop(20, "x").Pop(50, "y").Push(60, "c").Pop(70);
  EXPECT_EQ(Read(t.Bytes(), "tree", "path total self").rows,
            "x:a | 20 | 10\nx:a > y:b | 40 | 40\nc | 10 | 10\n");
}

TEST(Tree, FoldsWhatIsTooDeep) {
  TraceBuilder t;
  for (uint64_t i = 0; i < 100; ++i) t.Push(i, "f");
  for (uint64_t i = 100; i < 200; ++i) t.Pop(i);
  EXPECT_THAT(Read(t.Bytes(), "tree", "level name count total self").rows,
              EndsWith("63 | f | 1 | 73 | 2\n64 | [deeper] | 36 | 71 | 71\n"));
}

TEST(Tree, SpreadsOverTheRanksThatHaveAPath) {
  TraceBuilder first, its_child, second, third;
  first.Push(0, "step").Push(1, "write").Pop(8).Pop(10);
  its_child.process.pid = Pid{101};
  its_child.Push(0, "step").Pop(20);
  second.process.rank = Rank{1};
  second.Push(0, "step").Pop(50);
  third.process.rank = Rank{2};
  third.Push(0, "step").Pop(10);
  const std::vector traces{first.Bytes(), its_child.Bytes(), second.Bytes(), third.Bytes()};
  EXPECT_EQ(
      Read(traces, "tree", "path count total rank_min rank_mean rank_max max_rank ranks").rows,
      "step | 4 | 90 | 10 | 30 | 50 | 1 | 3\n"
      "step > write | 1 | 7 | 7 | 7 | 7 | 0 | 1\n");
  EXPECT_EQ(Read(traces, "tree", "rank name total", {{.by_rank = true}}).rows,
            "0 | step | 30\n0 | write | 7\n1 | step | 50\n2 | step | 10\n");
}

TEST(Queue, RisesWithLaunchesAndFallsWithStarts) {
  TraceBuilder t;
  t.Launch(10, 11, 1).Launch(20, 21, 2).Launch(30, 31, 3);
  t.Kernel(40, 50, "k", 1).Kernel(50, 60, "k", 2).Kernel(60, 70, "k", 3);
  EXPECT_EQ(Read(t.Bytes(), "queue", "time depth").rows,
            "10 | 1\n20 | 2\n30 | 3\n40 | 2\n50 | 1\n60 | 0\n");
}

TEST(Queue, CountsEachOperationOfAGraphOnItsStream) {
  TraceBuilder t;
  Label graph = Named("cudaGraphLaunch");
  graph.role = Role::kGraphLaunch;
  t.Call(10, 15, graph, 1).Kernel(20, 30, "a", 1).Kernel(30, 30, "b", 1).Kernel(25, 40, "c", 1, 8);
  EXPECT_EQ(Read(t.Bytes(), "queue", "time stream depth").rows,
            "10 | 7 | 1\n10 | 7 | 2\n10 | 8 | 1\n20 | 7 | 1\n25 | 8 | 0\n30 | 7 | 0\n");
}

TEST(Queue, IgnoresAnOperationWithNoLaunchAndNeverGoesBelowZero) {
  TraceBuilder t;
  t.Launch(20, 21, 2).Kernel(5, 10, "no launch", 1).Kernel(18, 30, "early by a clock error", 2);
  EXPECT_EQ(Read(t.Bytes(), "queue", "time depth").rows, "18 | 1\n18 | 0\n");
}

TEST(Queue, InterleavesRanksAndProcessesWhichHaveTheirOwnQueues) {
  TraceBuilder first, its_child, second;
  first.Launch(10, 11, 1).Kernel(40, 50, "k", 1);
  its_child.process.pid = Pid{101};
  its_child.Launch(20, 21, 1).Kernel(30, 50, "k", 1);
  second.process.rank = Rank{1};
  second.Launch(10, 11, 1).Kernel(25, 50, "k", 1);
  EXPECT_EQ(
      Read({first.Bytes(), its_child.Bytes(), second.Bytes()}, "queue", "time rank process depth")
          .rows,
      "10 | 0 | 100 | 1\n10 | 1 | 100 | 1\n20 | 0 | 101 | 1\n"
      "25 | 1 | 100 | 0\n30 | 0 | 101 | 0\n40 | 0 | 100 | 0\n");
}

TEST(Queue, IsEmptyWithoutGpuWork) {
  const Result result = Read(TraceBuilder().Push(0, "f").Pop(10).Bytes(), "queue", "depth");
  EXPECT_EQ(result.rows + result.notes, "");
}

}  // namespace
}  // namespace gpuprof::test
