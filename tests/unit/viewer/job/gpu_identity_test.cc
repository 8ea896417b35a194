// Which device numbers are the same GPU, and GPUs that ranks share.
#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/model/gpu_id.h"

namespace gpuprof::test {
namespace {

using testing::HasSubstr;

constexpr char kTimes[] = "rank span_ns busy_ns idle_ns others_ns unreported_ns";

TraceBuilder ProcessOf(uint32_t rank, uint32_t pid, const std::string& host = "host") {
  TraceBuilder trace;
  trace.process.rank = static_cast<Rank>(rank);
  trace.process.pid = static_cast<Pid>(pid);
  trace.process.host = host;
  return trace;
}

// Its device 0 is the same GPU as that of every other.
TraceBuilder Sharer(uint32_t rank) { return ProcessOf(rank, 100 + rank).Device(0, "GPU-a"); }

TEST(GpuIdentity, OneNumberMayBeTwoGpusAndTwoNumbersOne) {
  const std::vector traces{
      ProcessOf(0, 1).Device(0, "GPU-a").Device(1, "GPU-b").Kernel(0, 10, "k", 1).Bytes(),
      ProcessOf(0, 2).Device(0, "GPU-b").Kernel(10, 30, "k", 1).Bytes(),
      ProcessOf(0, 3).Device(2, "GPU-a").OnDevice(2).Kernel(50, 90, "k", 1).Bytes()};
  EXPECT_EQ(Read(traces, "gpu", "device uuid busy_ns idle_ns").rows,
            "0 | GPU-a | 50 | 40\n0 | GPU-b | 20 | 0\n");
  EXPECT_EQ(Read(traces, "gpu", "process device uuid", {{.by_process = true}}).rows,
            "1 | 0 | GPU-a\n2 | 0 | GPU-b\n3 | 2 | GPU-a\n");
  EXPECT_EQ(Read(traces, "kernels", "device uuid total_ns", {{.by_device = true}}).rows,
            "0 | GPU-a | 50\n0 | GPU-b | 20\n");
  EXPECT_EQ(Read(traces, "idle", "uuid idle_ns", {{.by_device = true}}).rows, "GPU-a | 40\n");
}

TEST(GpuIdentity, OneThatIsFirstUsedAfterRanksHaveMetIsStillShared) {
  const auto late_user = [](uint32_t rank) {
    return ProcessOf(rank, 100 + rank)
        .Mpi(1, 5, "MPI_Barrier", {{TransferType::kSynchronising, 1}})
        .NextFrame()
        .Device(0, "GPU-a")
        .Kernel(10 + 10 * rank, 20 + 10 * rank, "k", 1)
        .Bytes();
  };
  const Job job = OpenJob({late_user(0), late_user(1)}, Passes::All());
  EXPECT_NE(job.gpus->SharedOf(Name("host:GPU-a")), nullptr);
}

TEST(GpuIdentity, WithoutAUuidEachProcessHasItsOwn) {
  const std::vector traces{ProcessOf(0, 1).Kernel(0, 10, "k", 1).Bytes(),
                           ProcessOf(0, 2).Device(0, "").Kernel(50, 70, "k", 1).Bytes()};
  EXPECT_EQ(Read(traces, "gpu", "uuid gpu_id span_ns").rows,
            "- | host:rank 0:pid 1:0 | 10\n- | host:rank 0:pid 2:0 | 20\n");
  EXPECT_EQ(Read(traces, "idle", "idle_ns").rows, "");
}

TEST(GpuIdentity, HostsAndMigInstancesAreApart) {
  const auto instance = [](uint32_t rank, uint32_t gpu_instance, uint32_t compute_instance) {
    Label label;
    label.uuid = Name("GPU-a");
    label.gpu_instance = gpu_instance;
    label.compute_instance = compute_instance;
    return ProcessOf(rank, rank + 1).Add(Kind::kDevice, 0, label).Kernel(0, 10, "k", 1).Bytes();
  };
  const std::vector traces{instance(0, 1, 0),
                           instance(1, 2, 0),
                           instance(2, 2, 1),
                           instance(3, 2, 1),
                           ProcessOf(4, 1, "b").Device(0, "GPU-a").Kernel(0, 9, "k", 1).Bytes(),
                           ProcessOf(5, 1, "c").Device(0, "GPU-a").Kernel(0, 9, "k", 1).Bytes()};
  EXPECT_EQ(Read(traces, "gpu", "gpu_id gpu_ranks").rows,
            "host:GPU-a/1/0 | 1\nhost:GPU-a/2/0 | 1\nhost:GPU-a/2/1 | 2\nhost:GPU-a/2/1 | 2\n"
            "b:GPU-a | 1\nc:GPU-a | 1\n");
}

TEST(GpuIdentity, PeopleSeeOnlyTheStartOfAUuid) {
  EXPECT_EQ(WithShortUuid("ip-10-0-0-1:GPU-1a2b3c4d-0000-1111-2222-333344445555/1/0"),
            "ip-10-0-0-1:GPU-1a2b3c4d/1/0");
  EXPECT_EQ(WithShortUuid("host:rank 0:pid 1:0"), "host:rank 0:pid 1:0");
}

TEST(SharedGpu, SeeingAGpuIsNotUsingIt) {
  const std::vector traces{
      Sharer(0).Device(1, "GPU-b").Kernel(0, 10, "k", 1).Kernel(90, 100, "k", 2).Bytes(),
      Sharer(1).Device(1, "GPU-b").OnDevice(1).Kernel(10, 90, "k", 1).Bytes()};
  EXPECT_EQ(Read(traces, "gpu", "idle_ns others_ns gpu_ranks").rows, "80 | 0 | 1\n0 | 0 | 1\n");
}

TEST(SharedGpu, LeavesOutWhatAFlightRecorderDiscarded) {
  Job opened = OpenJob({Sharer(0).Kernel(0, 10, "k", 1).Kernel(60, 80, "k", 2).Bytes(),
                        Sharer(1).Kernel(90, 100, "k", 1).Bytes()},
                       {});
  opened.run.traces[0].kept_from = HostTime{50};
  const Job job = PrepareJob(std::move(opened.run), {.passes = Passes::All()});
  Facts facts(job);
  const GpuCoverage& coverage = facts.Get<GpuCoverage>(GpuScope::OfRows({}));
  Notes notes;
  facts.ReadInOrder(job.share, notes);
  const LaneTimes first = coverage.Lanes().at(0);
  EXPECT_EQ(first.In(GpuState::kBusy), 20);
  EXPECT_EQ(first.OfWholeGpu().busy, 30);
  EXPECT_EQ(first.OfWholeGpu().span, 40);
}

TEST(SharedGpu, AGapBelongsToTheRankThatEndsIt) {
  TraceBuilder first = Sharer(0), second = Sharer(1);
  first.Launch(680, 690, 2, {{"resume"}}).Kernel(0, 100, "k", 1).Kernel(700, 800, "k", 2);
  second.Launch(150, 190, 1, {{"begin"}}).Kernel(200, 600, "k", 1);
  const std::vector traces{first.Bytes(), second.Bytes()};
  EXPECT_EQ(Read(traces, "gpu", kTimes).rows,
            "0 | 800 | 200 | 200 | 400 | 0\n1 | 400 | 400 | 0 | 0 | 0\n");
  EXPECT_EQ(Read(traces, "idle", "rank cause idle_ns", {{.by_rank = true}}).rows,
            "0 | host | 80\n1 | host | 50\n1 | launch_latency | 50\n0 | launch_latency | 20\n");
  std::map<std::string, std::string> files = Convert(traces);
  EXPECT_THAT(files["summary.txt"], HasSubstr("GPU busy 75.0% of 800 ns, shared by 2 ranks\n"));
  EXPECT_THAT(files["report.html"], HasSubstr("\"totals\":[200,0,0,0,400]"));
  // The second rank's work begins before this window, and so is not in it.
  EXPECT_EQ(Read(traces, "gpu", "gpu_span_ns gpu_busy_ns", {.window = {.from = RunTime{300}}}).rows,
            "100 | 100\n");
}

TEST(SharedGpu, AnotherRanksWorkIsNotInDoubt) {
  TraceBuilder first = Sharer(0);
  first.Launch(300, 310, 2).Kernel(0, 100, "k", 1).Kernel(700, 800, "k", 3);
  EXPECT_EQ(Read({first.Bytes(), Sharer(1).Kernel(200, 600, "k", 1).Bytes()}, "gpu", kTimes).rows,
            "0 | 800 | 200 | 100 | 400 | 100\n1 | 400 | 400 | 0 | 0 | 0\n");
}

TEST(SharedGpu, TimeThatNoRankRecordedIsNotInItsSpan) {
  std::vector<std::string> traces;
  for (const uint32_t rank : {0, 1}) {
    TraceBuilder trace = Sharer(rank);
    trace.process.has_captures = true;
    for (const uint64_t capture : {1, 2}) {
      const uint64_t begin = 1000 * capture, start = begin + 10 + 40 * rank;
      trace.Add(Kind::kCaptureBegin, begin, {}, {{Field::kCount, capture}});
      trace.Kernel(start, start + 30, "k", capture);
      trace.Add(Kind::kCaptureEnd, begin + 100, {}, {{Field::kCount, capture}});
    }
    traces.push_back(trace.Bytes());
  }
  EXPECT_EQ(Read(traces, "gpu", "span_ns others_ns gpu_span_ns gpu_busy_ns").rows,
            "130 | 30 | 170 | 120\n130 | 30 | 170 | 120\n");
}

// The first rank launches kernels of 2 µs every 40 µs, in bursts that are 10 ms apart.
TEST(SharedGpu, AdviceDoesNotBlameAHostWhileAnotherRankKeepsTheGpuBusy) {
  const auto advice = [](uint64_t busy_until) {
    TraceBuilder slow = Sharer(0);
    for (uint64_t id = 1; id <= 400; ++id) {
      const uint64_t time = 40'000 * id + id / 100 * 10'000'000;
      slow.Launch(time, time + 5000, id, {{"step"}}).Kernel(time + 5000, time + 7000, "k", id);
    }
    TraceBuilder busy = ProcessOf(1, 101).Device(0, "GPU-a").Kernel(0, busy_until, "k", 1);
    return Read({slow.Bytes(), busy.Bytes()}, "advice", "rule").rows;
  };
  EXPECT_THAT(advice(1000), HasSubstr("gpu-gaps"));
  EXPECT_EQ(advice(60'000'000), "");
}

// Enough operations for several blocks of periods, and times coarse enough for many ties.
TEST(SharedGpu, TimesAgreeWithACountOfEachNanosecond) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  for (int round = 0; round < 20; ++round) {
    constexpr uint32_t kRanks = 3;
    const uint64_t kernels = round == 0 ? 1000 : 30;
    std::vector<uint8_t> busy(200 * kernels + 200);  // A bit for each rank.
    std::vector<std::pair<uint64_t, uint64_t>> spans(kRanks + 1, {UINT64_MAX, 0});
    std::vector<std::string> traces;
    for (const uint32_t process : {0, 1, 2, 3}) {
      const uint32_t rank = process % kRanks;
      TraceBuilder trace = ProcessOf(rank, 100 + process).Device(process, "GPU-a");
      for (uint64_t id = 1, now = 10; id <= kernels; ++id, now += 10 + random() % 19 * 10) {
        if (random() % 5 != 0) trace.Launch(now, now + 5, id);
        const uint64_t start = now + random() % 8 * 10, end = start + random() % 4 * 10;
        trace.OnDevice(process).Kernel(start, end, "k", id, random() % 2);
        for (uint64_t time = start; time < end; ++time) busy[time] |= 1 << rank;
        for (const uint32_t whose : {rank, kRanks}) {
          spans[whose] = {std::min(spans[whose].first, start), std::max(spans[whose].second, end)};
        }
      }
      traces.push_back(trace.Bytes());
    }
    const auto count = [&](uint32_t whose, auto matches) {
      return std::count_if(&busy[spans[whose].first], &busy[spans[whose].second], matches);
    };
    const auto is_idle = [](uint8_t ranks) { return ranks == 0; };
    std::ostringstream expected;
    for (uint32_t rank = 0; rank < kRanks; ++rank) {
      expected << count(rank, is_idle) << " | "
               << count(rank, [&](uint8_t ranks) { return ranks != 0 && !(ranks >> rank & 1); })
               << " | " << spans[kRanks].second - spans[kRanks].first << " | "
               << count(kRanks, std::not_fn(is_idle)) << '\n';
    }
    ASSERT_EQ(Read(traces, "gpu", "idle_ns others_ns gpu_span_ns gpu_busy_ns").rows,
              expected.str());
    std::istringstream rows(Read(traces, "idle", "idle_ns").rows);
    int64_t blamed = 0;
    for (int64_t part = 0; rows >> part;) blamed += part;
    ASSERT_EQ(blamed, count(kRanks, is_idle));
  }
}

}  // namespace
}  // namespace gpuprof::test
