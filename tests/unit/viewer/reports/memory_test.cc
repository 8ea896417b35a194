#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

using testing::HasSubstr;

constexpr const char* kColumns = "site allocated_bytes peak_bytes live_bytes";

Label OnGpu(uint32_t device = 0, uint32_t context = 1) {
  Label label;
  label.target_memory = Memory::kDevice;
  label.device = static_cast<DeviceId>(device);
  label.context = context;
  return label;
}

// Calls take no time unless they are given a `length`.
struct Program : TraceBuilder {
  Program& Cuda(uint64_t time, Kind kind, const Fields& fields, const Label& label = {},
                const Functions& stack = {}, uint64_t length = 0) {
    Add(Kind::kCallBegin, time, Named("cudaCall"), {{Field::kStack, StackOf(stack)}});
    Add(kind, time + length, label, fields).Add(Kind::kCallEnd, time + length);
    return *this;
  }
  Program& Malloc(uint64_t time, const std::string& function, uint64_t address, uint64_t bytes,
                  const Label& label = OnGpu()) {
    return Cuda(time, Kind::kCudaAllocate, {{Field::kAddress, address}, {Field::kBytes, bytes}},
                label, {{function}});
  }
  Program& Free(uint64_t time, uint64_t address, uint64_t length = 0) {
    return Cuda(time, Kind::kCudaFree, {{Field::kAddress, address}}, {}, {}, length);
  }
};

// "ts name value" for each point of each counter.
std::string Counters(const TraceBuilder& trace, Window window = {}) {
  const auto file = nlohmann::json::parse(Convert({trace.Bytes()}, window)["trace.json"]);
  std::string lines;
  for (const auto& event : file["traceEvents"]) {
    if (event["ph"] != "C") continue;
    lines += std::to_string(std::llround(event["ts"].get<double>() * 1000)) + " " +
             event["name"].get<std::string>() + " " + event["args"].dump() + "\n";
  }
  return lines;
}

Program ThreeSites() {
  Program t;
  t.Malloc(10, "early", 1, 70).Free(20, 1);
  t.Malloc(30, "leak", 2, 40).Malloc(40, "scratch", 1, 60).Free(50, 1);
  t.Malloc(60, "scratch", 1, 60).Free(70, 1).Malloc(80, "leak", 3, 5);
  return t;
}

TEST(Memory, GivesWhoHeldThePeakAndWhatWasNeverFreed) {
  const Result result = Read(ThreeSites().Bytes(), "memory",
                             "site count allocated_bytes peak_bytes live_bytes live_count "
                             "own_peak_bytes total_peak_bytes peak_at_ns");
  EXPECT_EQ(result.rows,
            "scratch (app.cu:1) | 2 | 120 | 60 | 0 | 0 | 60 | 100 | 40\n"
            "leak (app.cu:1) | 2 | 45 | 40 | 45 | 2 | 45 | 100 | 40\n"
            "early (app.cu:1) | 1 | 70 | 0 | 0 | 0 | 70 | 100 | 40\n");
  EXPECT_EQ(result.notes, "");
}

TEST(Memory, AWindowCountsWhatIsHeldInItButAllocatedBefore) {
  const Result result =
      Read(ThreeSites().Bytes(100), "memory", kColumns, {.window = {RunTime{45}, RunTime{65}}});
  EXPECT_EQ(result.rows,
            "scratch (app.cu:1) | 60 | 60 | 60\n"
            "leak (app.cu:1) | 0 | 40 | 40\n");
  EXPECT_EQ(result.notes, "");
}

TEST(Memory, AnAddressMayBeReusedBeforeItsFreeReturns) {
  Program t;
  t.Thread(2);
  t.Malloc(25, "second", 1, 7);
  t.Thread(1);
  t.Malloc(10, "first", 1, 9).Free(20, 1, /*length=*/10);
  const Result result = Read(t.Bytes(), "memory", kColumns);
  EXPECT_EQ(result.rows, "first (app.cu:1) | 9 | 9 | 0\nsecond (app.cu:1) | 7 | 0 | 7\n");
  EXPECT_EQ(result.notes, "");
}

TEST(Memory, SaysWhatItCouldNotMatch) {
  Program t;
  t.Free(5, 1).Malloc(10, "first", 1, 9).Malloc(20, "second", 1, 7);
  t.Cuda(30, Kind::kCudaAllocate, {{Field::kAddress, 2}}, OnGpu(), {{"texture"}});
  const Result result = Read(t.Bytes(), "memory", kColumns);
  EXPECT_EQ(result.rows,
            "first (app.cu:1) | 9 | 9 | 0\n"
            "second (app.cu:1) | 7 | 0 | 7\n"
            "texture (app.cu:1) | 0 | 0 | 0\n");
  EXPECT_THAT(result.notes, HasSubstr("whose memory is in no peak: 1"));
  EXPECT_THAT(result.notes, HasSubstr("given out again: 1"));
  EXPECT_THAT(result.notes, HasSubstr("does not tell their size: 1"));
}

TEST(Memory, TensorsAreApartFromTheCudaMemoryThatHoldsThem) {
  Label gpu;
  gpu.device_type = 1;
  Program t;
  t.Malloc(10, "segment", 64, 100);
  t.Add(Kind::kTensorAllocate, 20, gpu, {{Field::kAddress, 64}, {Field::kBytes, 30}});
  t.Add(Kind::kTensorFree, 30, gpu, {{Field::kAddress, 64}, {Field::kBytes, 30}});
  t.Add(Kind::kTensorAllocate, 40, {}, {{Field::kAddress, 64}, {Field::kBytes, 8}});
  t.Add(Kind::kTensorFree, 50, {}, {{Field::kAddress, 64}});
  EXPECT_EQ(
      Read(t.Bytes(), "memory", "location size peak_bytes live_bytes", {.rows = {.by_size = true}})
          .rows,
      "GPU 0 | 100 | 100 | 100\nGPU 0 tensors | 30 | 30 | 0\nhost tensors | 8 | 8 | 0\n");
}

TEST(Memory, AContextTakesOnlyItsOwnEarlierMemoryWithIt) {
  Program t;
  t.Malloc(10, "reset", 1, 50).Malloc(11, "other", 2, 4, OnGpu(1, 2));
  t.Malloc(12, "pooled", 3, 20, OnGpu(0, 0)).Cuda(20, Kind::kContextEnd, {}, OnGpu());
  t.Malloc(30, "after", 1, 10);
  const Result result =
      Read(t.Bytes(), "memory", "device site peak_bytes live_bytes", {.rows = {.by_device = true}});
  EXPECT_EQ(result.rows,
            "0 | reset (app.cu:1) | 50 | 0\n"
            "0 | pooled (app.cu:1) | 20 | 20\n"
            "1 | other (app.cu:1) | 4 | 4\n"
            "0 | after (app.cu:1) | 0 | 10\n");
  EXPECT_EQ(result.notes, "");
}

TEST(Memory, PhysicalMemoryLastsUntilItsLastHandleAndMappingGo) {
  Program t;
  t.Cuda(10, Kind::kCudaAllocate, {{Field::kId, 1}, {Field::kBytes, 8}}, OnGpu(0, 0));
  t.Cuda(11, Kind::kCudaRetain, {{Field::kId, 1}, {Field::kAddress, 100}});
  t.Cuda(12, Kind::kCudaFree, {{Field::kId, 1}});
  t.Cuda(20, Kind::kCudaAllocate, {{Field::kId, 1}, {Field::kBytes, 4}},
         OnGpu(0, 0));  // The same handle.
  t.Cuda(21, Kind::kCudaRetain, {{Field::kId, 1}, {Field::kAddress, 108}});
  t.Cuda(22, Kind::kCudaRetain, {{Field::kId, 1}}).Cuda(23, Kind::kCudaFree, {{Field::kId, 1}});
  t.Cuda(30, Kind::kCudaUnmap, {{Field::kAddress, 100}, {Field::kBytes, 12}});
  t.Cuda(40, Kind::kCudaFree, {{Field::kId, 1}});
  EXPECT_EQ(Counters(t),
            "10 memory: GPU 0 {\"bytes\":8}\n"
            "20 memory: GPU 0 {\"bytes\":12}\n"
            "30 memory: GPU 0 {\"bytes\":4}\n"
            "40 memory: GPU 0 {\"bytes\":0}\n");
}

TEST(Memory, ProcessesShareTheirRanksPeakAndRanksAddUp) {
  Program parent, child, later, other_rank;
  for (Program* process : {&parent, &child, &later}) process->Device(0, "GPU-a");
  parent.Malloc(10, "parent", 1, 30).Free(40, 1);
  child.Malloc(20, "child", 1, 20);  // Never freed, but gone with its process at 25.
  later.Malloc(50, "later", 1, 45).Free(60, 1);
  other_rank.Malloc(90, "parent", 1, 7).Free(95, 1);
  child.process.pid = static_cast<Pid>(Raw(parent.process.pid) + 1);
  later.process.pid = static_cast<Pid>(Raw(parent.process.pid) + 2);
  other_rank.process.rank = Rank{1};
  std::vector traces{parent.Bytes(100), child.Bytes(25), later.Bytes(100), other_rank.Bytes(100)};
  for (int turn = 0; turn < 2; ++turn, std::ranges::reverse(traces)) {
    EXPECT_EQ(Read(traces, "memory", "site peak_bytes live_bytes total_peak_bytes").rows,
              "parent (app.cu:1) | 37 | 0 | 57\n"
              "child (app.cu:1) | 20 | 20 | 57\n"
              "later (app.cu:1) | 0 | 0 | 57\n");
  }
  EXPECT_EQ(
      Read(traces, "memory", "rank peak_bytes total_peak_bytes peak_at_ns", {.rows = {true}}).rows,
      "0 | 30 | 50 | 20\n0 | 20 | 50 | 20\n1 | 7 | 7 | 90\n0 | 0 | 50 | 20\n");
}

TEST(Memory, APeakIsOfOneRealGpuWhateverItsNumbers) {
  Program first, second, third;
  first.Device(0, "GPU-a").Device(1, "GPU-b");
  first.Malloc(10, "first", 1, 30);
  second.Device(0, "GPU-b");
  second.Malloc(20, "second", 1, 20);
  third.Device(3, "GPU-a");
  third.Malloc(30, "third", 1, 5, OnGpu(3));
  second.process.pid = Pid{101};
  third.process.pid = Pid{102};
  EXPECT_EQ(Read({first.Bytes(100), second.Bytes(100), third.Bytes(100)}, "memory",
                 "location site total_peak_bytes")
                .rows,
            "GPU 0 (host:GPU-a) | first (app.cu:1) | 35\n"
            "GPU 0 (host:GPU-b) | second (app.cu:1) | 20\n"
            "GPU 0 (host:GPU-a) | third (app.cu:1) | 35\n");
}

TEST(Counters, MemoryStartsAWindowWithWhatIsHeldAndKeepsWhatIsNotFreed) {
  EXPECT_EQ(Counters(ThreeSites(), {RunTime{45}, RunTime{65}}),
            "45 memory: GPU 0 {\"bytes\":100}\n"
            "50 memory: GPU 0 {\"bytes\":40}\n"
            "60 memory: GPU 0 {\"bytes\":100}\n"
            "65 memory: GPU 0 {\"bytes\":100}\n");
}

TEST(Counters, EachStreamHasItsQueue) {
  TraceBuilder t;
  t.Launch(10, 12, 1).Launch(20, 22, 2);
  t.Kernel(30, 40, "a", 1).Kernel(40, 50, "in a graph", 2).Kernel(50, 60, "in a graph", 2);
  t.Kernel(70, 80, "no launch", 3, 8);
  EXPECT_EQ(Counters(t),
            "10 queue: stream 7 {\"depth\":1}\n"
            "20 queue: stream 7 {\"depth\":3}\n"
            "30 queue: stream 7 {\"depth\":2}\n"
            "40 queue: stream 7 {\"depth\":1}\n"
            "50 queue: stream 7 {\"depth\":0}\n");
  EXPECT_EQ(Counters(t, {RunTime{35}, RunTime{100}}),
            "40 queue: stream 7 {\"depth\":1}\n"
            "50 queue: stream 7 {\"depth\":0}\n");
}

}  // namespace
}  // namespace gpuprof::test
