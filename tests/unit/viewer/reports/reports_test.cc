#include <gmock/gmock.h>

#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

using testing::EndsWith;

TEST(Kernels, AreGroupedByDemangledNameWithOrWithoutALaunch) {
  TraceBuilder t;
  t.Launch(0, 5, 1).Kernel(10, 20, "_Z5scalePfi", 1).Kernel(20, 40, "_Z5scalePfi", 2, 8);
  t.Kernel(40, 100, "_Z5scalePfi", 3).Kernel(100, 110, "plain_c", 4).Kernel(110, 110, "empty", 0);
  const Result result =
      Read(t.Bytes(), "kernels", "name count total mean median p95 min max stddev percent");
  EXPECT_EQ(result.rows,
            "scale(float*, int) | 3 | 90 | 30 | 20 | 56 | 10 | 60 | 26 | 90\n"
            "plain_c | 1 | 10 | 10 | 10 | 10 | 10 | 10 | 0 | 10\n"
            "empty | 1 | 0 | 0 | 0 | 0 | 0 | 0 | 0 | 0\n");
  EXPECT_EQ(result.notes, "");
}

TEST(Kernels, AreSummedOverRanksOrSplit) {
  TraceBuilder first, second;
  first.Thread(5).Launch(0, 1, 1).Kernel(10, 20, "k", 1).Kernel(20, 50, "k", 2, 8);
  second.process.rank = Rank{1};
  second.process.pid = Pid{200};
  second.Kernel(0, 60, "k", 1);
  const std::vector traces{first.Bytes(), second.Bytes()};
  EXPECT_EQ(Read(traces, "kernels", "name count total median").rows, "k | 3 | 100 | 30\n");
  const RowOptions by{.by_rank = true, .by_process = true, .by_thread = true, .by_stream = true};
  EXPECT_EQ(Read(traces, "kernels", "rank process thread stream total", {by}).rows,
            "1 | 200 | - | 7 | 60\n"
            "0 | 100 | - | 8 | 30\n"
            "0 | 100 | 5 | 7 | 10\n");
}

TEST(Memcpy, IsGroupedByDirectionAndHostMemory) {
  TraceBuilder t;
  t.Copy(0, 400, 800, Direction::kHostToDevice, Memory::kPageable, Memory::kDevice);
  t.Copy(400, 800, 400, Direction::kHostToDevice, Memory::kPageable, Memory::kArray);
  t.Copy(0, 50, 1000, Direction::kDeviceToHost, Memory::kDevice, Memory::kPinned);
  t.Copy(0, 40, 40, Direction::kDeviceToDevice, Memory::kManaged, Memory::kDevice);
  t.Copy(0, 30, 30, Direction::kPeerToPeer, Memory::kDevice, Memory::kDevice);
  t.Copy(0, 20, 20, Direction::kHostToDevice, Memory::kUnknown, Memory::kDevice);
  t.Add(Kind::kMemset, 0, {}, {{Field::kDuration, 10}, {Field::kBytes, 5}});
  t.Add(Kind::kMemcpy, 0, {}, {{Field::kDuration, 0}, {Field::kBytes, 9}, {Field::kCount, 3}});
  EXPECT_EQ(Read(t.Bytes(), "memcpy", "kind host_memory count total bytes gb_per_s batched").rows,
            "HtoD | pageable | 2 | 800 | 1200 | 1.5 | 0\n"
            "DtoH | pinned | 1 | 50 | 1000 | 20 | 0\n"
            "DtoD | managed | 1 | 40 | 40 | 1 | 0\n"
            "PtoP | none | 1 | 30 | 30 | 1 | 0\n"
            "HtoD | unknown | 1 | 20 | 20 | 1 | 0\n"
            "memset | none | 1 | 10 | 5 | 0.5 | 0\n"
            "unknown | unknown | 1 | 0 | 9 | 0 | 2\n");
  EXPECT_THAT(Read(t.Bytes(), "memcpy", "size count", {{.by_size = true}}).rows,
              testing::StartsWith("400 | 1\n800 | 1\n"));
}

TEST(Api, CountsNestedTimeOnceAndFlagsOpenCalls) {
  TraceBuilder t;
  t.Add(Kind::kCallBegin, 0, Named("outer"))
      .Call(10, 40, Named("inner"), 2)
      .Add(Kind::kCallEnd, 50);
  t.Add(Kind::kCallBegin, 60, Named("cudaDeviceSynchronize"));
  EXPECT_EQ(Read(t.Bytes(110), "api", "name total percent open").rows,
            "cudaDeviceSynchronize | 50 | 50 | 1\n"
            "outer | 50 | 20 | 0\n"
            "inner | 30 | 30 | 0\n");
}

TEST(Nvtx, CountsTheGpuWorkLaunchedInsideOnTheSameThread) {
  TraceBuilder t;
  t.Kernel(900, 1000, "arrives before its launch", 3).NextFrame();
  t.Launch(1, 2, 1).Push(10, "step").Launch(11, 12, 2);
  t.Push(20, "graph").Launch(21, 22, 3).Pop(30).Push(30, "no work").Pop(35).Pop(40);
  t.Push(50, "step").Launch(51, 52, 4).Pop(60);
  t.Thread(2).Launch(15, 16, 5).NextFrame();
  t.Kernel(5, 6, "before", 1).Kernel(100, 110, "a", 2).Kernel(700, 720, "node", 3);
  t.Kernel(2000, 2005, "b", 4).Kernel(0, 5000, "other thread", 5);
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "name count total self gpu gpu_span").rows,
            "step | 2 | 40 | 25 | 135 | 905\n"
            "graph | 1 | 10 | 10 | 120 | 300\n"
            "no work | 1 | 5 | 5 | 0 | 0\n");
}

TEST(Nvtx, StartedRangesCountTheWorkOfTheStartingThread) {
  TraceBuilder t;
  t.Thread(2).Launch(12, 13, 9).End(25, 1);
  t.Thread(1).Start(10, "first", 1).Launch(11, 12, 1).Start(15, "second", 2).Launch(20, 21, 2);
  t.Launch(30, 31, 3).End(45, 2);
  t.Kernel(100, 101, "k", 1).Kernel(110, 120, "k", 2).Kernel(200, 300, "k", 3).Kernel(0, 9, "k", 9);
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "name total gpu gpu_span").rows,
            "second | 30 | 110 | 190\n"
            "first | 15 | 11 | 20\n");
}

TEST(Nvtx, ManyRangesMayOverlap) {
  // Each range holds 100 launches, of kernels that last 1 ns and start 10 ns apart.
  TraceBuilder t;
  for (uint64_t i = 1; i <= 1100; ++i) {
    if (i > 100) t.End(i, i - 100);
    if (i <= 1000) t.Start(i, "request", i);
    t.Launch(i, i, i).Kernel(10 * i, 10 * i + 1, "k", i);
  }
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "count gpu gpu_span").rows, "1000 | 100000 | 991000\n");
}

TEST(Nvtx, OrderDecidesWhereTimesAreEqual) {
  TraceBuilder t;
  t.Push(10, "a").Pop(20).Launch(20, 20, 1).Push(20, "b").Launch(20, 20, 2).Pop(25);
  t.Kernel(30, 31, "between", 1).Kernel(40, 44, "in b", 2);
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "name gpu").rows, "a | 0\nb | 4\n");
}

TEST(Nvtx, KeepsPyTorchNumbersOnlyOnRequest) {
  TraceBuilder t;
  t.Add(Kind::kRangePush, 0, Named("aten::mm"), {{Field::kSeq, 3}, {Field::kOpId, 40}}).Pop(2);
  t.Add(Kind::kRangePush, 2, Named("aten::mm"), {{Field::kOpId, 41}}).Pop(3);
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "name count").rows, "aten::mm | 2\n");
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "name", {{.raw_names = true}}).rows,
            "aten::mm, seq = 3, op_id = 40\naten::mm, op_id = 41\n");
}

TEST(Cpu, CountsRecursionOnceAndShowsUnsampledTime) {
  TraceBuilder t;
  t.Sample(100, 100, {{"main"}, {"walk"}, {"walk"}}).Sample(200, 100, {{"main"}, {"walk"}}, 150);
  t.Sample(300, 50, {{"main"}, {"hook", "", 0, "/opt/libgprof.so"}});
  t.Add(Kind::kSample, 400, {}, {{Field::kUnsampled, 100}});
  EXPECT_EQ(Read(t.Bytes(), "cpu", "name self_samples total_samples self total percent").rows,
            "[kernel or unsampled] | 0 | 0 | 250 | 250 | 50\n"
            "walk | 2 | 2 | 200 | 200 | 40\n"
            "main | 1 | 3 | 50 | 250 | 10\n");
}

TEST(Launches, AreGroupedBySiteWithTheirLatency) {
  const Functions forward{{"main"}, {"forward", "/src/net.cu", 12}};
  TraceBuilder t;
  t.Launch(0, 10, 1, forward)
      .Launch(10, 20, 2, forward)
      .Launch(20, 90, 3, forward)
      .Launch(90, 91, 4);
  t.Kernel(15, 25, "k", 1).Kernel(45, 55, "k", 2).Kernel(60, 70, "k", 3);
  t.Kernel(100, 105, "k", 4).Kernel(200, 202, "k", 99);
  EXPECT_EQ(Read(t.Bytes(), "launches", "site name count total latency_mean latency_max").rows,
            "forward (net.cu:12) | k | 3 | 30 | 15 | 25\n"
            "[no stack] | k | 1 | 5 | 9 | 9\n"
            "[no launch] | k | 1 | 2 | 0 | 0\n");
}

TEST(Launches, ThatTheGpuNeverReportedAreCounted) {
  Label captured = Named("cudaLaunchKernel"), host = Named("cudaLaunchHostFunc");
  captured.role = Role::kLaunch;
  const Label failing = captured;
  captured.captured = true;
  host.role = Role::kHostLaunch;
  TraceBuilder t;
  t.Launch(0, 1, 1).Kernel(5, 6, "k", 1).Launch(1, 2, 2).Launch(2, 3, uint64_t{1} << 32 | 1);
  t.Call(3, 4, captured, 4).Call(4, 5, host, 5);
  t.Add(Kind::kCallBegin, 6, failing, {{Field::kId, 6}})
      .Add(Kind::kCallEnd, 7, {}, {{Field::kResult, 9}});
  EXPECT_THAT(
      Read(t.Bytes(), "api", "name").notes,
      testing::AllOf(testing::StartsWith("rank 0: launches not reported"), EndsWith(": 2\n")));
}

TEST(Window, CutsRangesAndSelectsOtherEventsByTheirStart) {
  TraceBuilder t;
  t.Push(0, "all")
      .Push(5, "early")
      .Launch(6, 7, 1, {{"f"}})
      .Pop(100)
      .Push(150, "late")
      .Pop(300)
      .Pop(400);
  t.Kernel(50, 150, "k", 1).Kernel(190, 250, "k", 1).Kernel(200, 210, "k", 1);
  const Query query{.window = {RunTime{100}, RunTime{200}}};
  EXPECT_EQ(Read(t.Bytes(), "nvtx", "name total self gpu", query).rows,
            "all | 100 | 50 | 60\nlate | 50 | 50 | 0\n");
  EXPECT_EQ(Read(t.Bytes(), "launches", "site total", query).rows, "f (app.cu:1) | 60\n");
  EXPECT_EQ(Read(t.Bytes(), "api", "name", query).rows, "");
}

TEST(Notes, OfManyRanksAreShownOnce) {
  std::vector<std::string> traces;
  for (const uint32_t rank : {0, 1, 2, 5}) {
    TraceBuilder t;
    t.process.rank = static_cast<Rank>(rank);
    for (const uint64_t dropped : {1, 2}) {
      t.Notice("CUDA was not traced").Drop(dropped).NextFrame();
    }
    traces.push_back(t.Bytes());
  }
  EXPECT_EQ(Read(traces, "cpu", "name").notes,
            "ranks 0-2,5: CUDA was not traced\nranks 0-2,5: events dropped while recording: 12\n");
}

}  // namespace
}  // namespace gpuprof::test
