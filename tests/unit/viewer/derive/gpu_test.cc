// The `gpu` and `idle` reports, and the `depth` and `idle_ns` of ranges.
#include <gmock/gmock.h>

#include <random>

#include "tests/unit/viewer/times.h"
#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

constexpr char kGpu[] = "rank device span_ns busy_ns idle_ns compute_ns comm_ns overlap_ns";
constexpr char kIdle[] = "cause name site count idle_ns";

Functions At(const std::string& function) { return {{"main"}, {function, "/src/app.cu", 9}}; }

TEST(Gpu, CountsOverlappingWorkOnce) {
  TraceBuilder trace;
  trace.Kernel(100, 300, "gemm", 0).Kernel(200, 400, "gemm", 0);  // On one stream.
  trace.Kernel(350, 600, "_Z26ncclDevKernel_AllReduce_LLP11ncclDevComm", 0, 8);
  trace.Copy(700, 800, 64, Direction::kHostToDevice, Memory::kPinned, Memory::kDevice);
  trace.Kernel(1000, 1000, "_Z4packP11ncclDevComm", 0);
  EXPECT_EQ(Read(trace.Bytes(), "gpu", kGpu).rows, "0 | 0 | 900 | 600 | 300 | 300 | 250 | 50\n");
  EXPECT_EQ(Read(trace.Bytes(), "gpu", "stream busy_ns copy_ns", {{.by_stream = true}}).rows,
            "7 | 400 | 100\n8 | 250 | 0\n");
  EXPECT_EQ(Read(trace.Bytes(), "idle", kIdle).rows, "other |  | [no launch] | 2 | 300\n");
}

TEST(Gpu, KeepsDevicesAndRanksApartAndJoinsTheProcessesOfARank) {
  TraceBuilder parent, worker, other_rank;
  worker.process.pid = Pid{101};
  other_rank.process.rank = Rank{1};
  parent.Device(0, "GPU-a").Device(1, "GPU-b").Launch(380, 390, 2, At("late"));
  parent.Kernel(100, 200, "k", 1).Kernel(400, 500, "k", 2).OnDevice(1).Kernel(250, 260, "k", 3);
  worker.Device(0, "GPU-a").Kernel(150, 300, "k", 1);
  other_rank.Device(0, "GPU-c").Kernel(0, 1000, "k", 1);
  const std::vector traces{parent.Bytes(), worker.Bytes(), other_rank.Bytes()};
  EXPECT_EQ(Read(traces, "gpu", "rank device busy_ns idle_ns").rows,
            "0 | 0 | 300 | 100\n0 | 1 | 10 | 0\n1 | 0 | 1000 | 0\n");
  EXPECT_EQ(Read(traces, "idle", "cause idle_ns").rows, "host | 80\nlaunch_latency | 20\n");
  EXPECT_EQ(Read(traces, "idle", "cause idle_ns", {{.by_process = true}}).rows,
            "host | 180\nlaunch_latency | 20\n");
}

TEST(Gpu, ATraceWithoutGpuWorkHasNoRows) {
  const std::string trace = TraceBuilder().Push(1, "a").Pop(5).Sample(9, 1, At("f")).Bytes();
  EXPECT_EQ(Read(trace, "gpu", kGpu).rows + Read(trace, "idle", kIdle).rows, "");
  EXPECT_EQ(Read(trace, "nvtx", "idle_ns depth").rows, "0 | 0\n");
}

TEST(Gpu, TimeAfterAnUnreportedLaunchIsNotIdle) {
  TraceBuilder trace;
  trace.Push(0, "all").Launch(10, 20, 1).Launch(300, 310, 2).Launch(800, 810, 3);
  trace.Launch(1100, 1150, 4).Pop(2000);
  trace.Kernel(100, 200, "k", 1).Kernel(900, 1000, "k", 3).Kernel(1150, 1200, "k", 4);
  EXPECT_EQ(Read(trace.Bytes(), "gpu", "idle_ns unreported_ns").rows, "250 | 600\n");
  EXPECT_EQ(Read(trace.Bytes(), "idle", "cause idle_ns").rows, "host | 200\nlaunch_latency | 50\n");
  EXPECT_EQ(Read(trace.Bytes(), "nvtx", "idle_ns").rows, "250\n");
}

TEST(Idle, ChargesTheHostsPartToWhatTheLaunchingThreadDid) {
  TraceBuilder trace;
  trace.Launch(0, 10, 1).Push(50, "load").Push(200, "decode").Pop(500);
  trace.Call(600, 800, Named("cudaMalloc"), 9, At("reserve")).Pop(900);
  trace.Push(1000, "step").Launch(1000, 1010, 2, At("forward")).Pop(1020);
  trace.Thread(2).Push(0, "elsewhere").Pop(2000);
  trace.Kernel(20, 100, "k", 1).Kernel(1030, 1100, "k", 2);
  EXPECT_EQ(Read(trace.Bytes(), "idle", kIdle).rows,
            "host | decode | forward (app.cu:9) [before] | 1 | 300\n"
            "host | load | forward (app.cu:9) [before] | 1 | 300\n"
            "host | load | reserve (app.cu:9) | 1 | 200\n"
            "host |  | forward (app.cu:9) [before] | 1 | 100\n"
            "launch_latency | step | forward (app.cu:9) | 1 | 30\n");
}

TEST(Idle, OnlySamplesTakenWhileTheGpuWasIdleAreBlamed) {
  TraceBuilder trace;
  for (uint64_t i = 0; i < 10; ++i) {  // 100 ns of idle time in every 1000.
    trace.Launch(1000 * i + 100, 1000 * i + 100, i + 1, At("step"));
    trace.Sample(1000 * i + 500, 500, At("polls"));
    if (i == 0) trace.Sample(1050, 500, At("prepares"));
  }
  for (uint64_t i = 0; i < 10; ++i) trace.Kernel(1000 * i + 100, 1000 * i + 1000, "k", i + 1);
  EXPECT_EQ(Read(trace.Bytes(), "idle", kIdle).rows, "host |  | prepares (app.cu:9) | 9 | 900\n");
}

TEST(Idle, ASampleDoesNotSpeakForTimeOffTheCpu) {
  TraceBuilder trace;
  trace.Sample(9000, 100, At("parses")).Sample(9100, 100, At("parses"));
  trace.Launch(9150, 9150, 2, At("step")).Kernel(0, 1000, "k", 1).Kernel(9150, 9200, "k", 2);
  EXPECT_EQ(Read(trace.Bytes(), "idle", "site idle_ns").rows,
            "step (app.cu:9) [before] | 7900\nparses (app.cu:9) | 250\n");
}

TEST(Idle, TellsLatencyFromWaitingOnAStreamAndFromTheUnexplained) {
  TraceBuilder trace;
  for (uint64_t id = 1; id <= 4; ++id) trace.Launch(id, id, id, At("f" + std::to_string(id)));
  trace.Kernel(10, 100 * kUs, "k", 1).Kernel(102 * kUs, 200 * kUs, "next in its stream", 2);
  trace.Kernel(205 * kUs, 300 * kUs, "after an event", 3, 8);
  trace.Kernel(400 * kUs, 500 * kUs, "late", 4, 8);
  EXPECT_EQ(Read(trace.Bytes(), "idle", "cause site idle_ns waited_for").rows,
            "other | f4 (app.cu:9) | 100000 | -\n"
            "stream_wait | f3 (app.cu:9) | 5000 | next in its stream on stream 7 (inferred)\n"
            "launch_latency | f2 (app.cu:9) | 2000 | -\n");
}

// Stream 7 is idle from 0 to 500 µs, though its next launch returned at 100 µs. Work on stream 9
// happens to end just before that starts. If `awaited_end` is given, it waits for stream 8.
std::string StreamSevenIdle(bool is_recorded, std::optional<uint64_t> awaited_end) {
  const auto on = [](uint32_t stream) {
    Label label;
    label.stream = static_cast<StreamId>(stream);
    label.stream_type = StreamType::kNonBlocking;
    return label;
  };
  const auto sync = [](uint64_t call) {
    return Fields{{format::SyncField::kCall, call}, {format::SyncField::kEvent, 1}};
  };
  TraceBuilder trace;
  if (is_recorded) trace.Add(Kind::kStream, 0, on(7));
  trace.Launch(0, 0, 1).Launch(0, 0, 2).Launch(0, 0, 3);
  if (awaited_end) {
    trace.Add(Kind::kEventRecord, 1, on(8), sync(4));
    trace.Add(Kind::kStreamWaitsForEvent, 2, on(7), sync(5));
  }
  trace.Launch(90 * kUs, 100 * kUs, 6).Kernel(0, 0, "early", 1);
  trace.Kernel(0, awaited_end.value_or(1) * kUs, "producer", 2, 8);
  trace.Kernel(0, 495 * kUs, "bystander", 3, 9).Kernel(500 * kUs, 600 * kUs, "consumer", 6);
  return Read(trace.Bytes(), "idle", "cause idle_ns waited_for", {{.by_stream = true}}).rows;
}

TEST(Idle, GuessesAWaitOnlyWhereNoneCouldBeRecorded) {
  const std::string launching = "host | 90000 | -\nlaunch_latency | 10000 | -\n";
  EXPECT_EQ(StreamSevenIdle(false, {}),
            "stream_wait | 400000 | bystander on stream 9 (inferred)\n" + launching);
  EXPECT_EQ(StreamSevenIdle(true, {}), "other | 400000 | -\n" + launching);
}

TEST(Idle, ARecordedWaitLastsFromTheLaunchToTheEndOfTheAwaitedWork) {
  const std::string launching = "host | 90000 | -\nlaunch_latency | 10000 | -\n";
  EXPECT_EQ(StreamSevenIdle(true, 50), "other | 400000 | -\n" + launching);
  EXPECT_EQ(StreamSevenIdle(true, 350),
            "stream_wait | 250000 | producer on stream 8\nother | 150000 | -\n" + launching);
  EXPECT_EQ(StreamSevenIdle(true, 490),
            "stream_wait | 390000 | producer on stream 8\nhost | 90000 | -\n"
            "launch_latency | 20000 | -\n");
  // The clocks may put its end after the start of what waited for it.
  EXPECT_EQ(StreamSevenIdle(true, 505),
            "stream_wait | 400000 | producer on stream 8\n" + launching);
}

TEST(Idle, TheTextSaysWhatIsInferredHoweverLongTheName) {
  TraceBuilder trace;
  trace.Launch(1, 1, 1).Launch(2, 2, 2, At("f"));
  trace.Kernel(10, 100 * kUs, std::string(300, 'k'), 1).Kernel(120 * kUs, 200 * kUs, "k", 2, 8);
  const std::string text = Convert({trace.Bytes()})["summary.txt"];
  EXPECT_THAT(text, testing::HasSubstr("idle, awaiting a stream (inferred) for f (app.cu:9)\n"));
  EXPECT_THAT(text, testing::ContainsRegex("\n  waited for k+\\.+k+ on stream 7 \\(inferred\\)\n"));
}

TEST(Ranges, SeeTheQueueAsTheyBeginAndTheIdleTimeTheyOverlap) {
  TraceBuilder trace;
  const auto range = [&](uint64_t start) {
    trace.Push(start, std::to_string(start)).Pop(start + 40);
  };
  range(100);
  for (uint64_t id = 1; id <= 3; ++id) {
    trace.Launch(100 + 100 * id, 110 + 100 * id, id);
    range(120 + 100 * id);
  }
  for (const uint64_t start : {520, 620, 720, 900}) range(start);
  trace.Kernel(500, 550, "k", 1).Kernel(600, 700, "k", 2).Kernel(700, 730, "k", 3);
  EXPECT_EQ(Read(trace.Bytes(), "nvtx", "name depth idle_ns").rows,
            "100 | 0 | 0\n220 | 1 | 0\n320 | 2 | 0\n420 | 3 | 0\n"
            "520 | 2 | 10\n620 | 1 | 0\n720 | 0 | 0\n900 | 0 | 0\n");
}

TEST(Idle, AddsUpToTheTimeInWhichNothingRan) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  for (int round = 0; round < 100; ++round) {
    std::vector<TraceBuilder> processes(2);
    std::vector<bool> busy(6000);
    uint64_t first = UINT64_MAX, last = 0;
    for (TraceBuilder& trace : processes) {
      trace.process.pid = static_cast<Pid>(100 + (&trace - processes.data()));
      trace.Device(0, "GPU-a");
      for (uint64_t id = 1, now = 0; id <= 20; ++id, now += 60 + random() % 100) {
        trace.Thread(1 + random() % 2).Sample(now, 10, At("f")).Push(now + 5, "r");
        if (random() % 5 != 0) trace.Launch(now + 10, now + 10 + random() % 40, id);
        trace.Pop(now + 55);
        const uint64_t start = now + random() % 200, end = start + random() % 3 * 20;
        trace.Kernel(start, end, "k", id, random() % 3);
        std::fill(busy.begin() + start, busy.begin() + end, true);
        first = std::min(first, start);
        last = std::max(last, end);
      }
    }
    const std::vector traces{processes[0].Bytes(), processes[1].Bytes()};
    const uint64_t idle = std::count(busy.begin() + first, busy.begin() + last, false);
    ASSERT_EQ(std::stoull(Read(traces, "gpu", "idle_ns").rows), idle);
    std::istringstream rows(Read(traces, "idle", "idle_ns").rows);
    uint64_t blamed = 0;
    for (uint64_t part = 0; rows >> part;) blamed += part;
    ASSERT_EQ(blamed, idle);
  }
}

}  // namespace
}  // namespace gpuprof::test
