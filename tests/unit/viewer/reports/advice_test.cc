#include <gmock/gmock.h>

#include <functional>

#include "tests/unit/viewer/times.h"
#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/export/tables/table_writers.h"

namespace gpuprof::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr auto kUp = Direction::kHostToDevice, kDown = Direction::kDeviceToHost;

// A thread of calls, with one stream that runs each operation as soon as its call has returned.
// Times are in microseconds. A call's site is "f (app.cu:LINE)".
class CudaProgram {
 public:
  CudaProgram& Repeat(int times, const std::function<void(CudaProgram&)>& body) {
    for (int i = 0; i < times; ++i) body(*this);
    return *this;
  }
  CudaProgram& Work(uint64_t time) {
    now_ += time;
    return *this;
  }
  CudaProgram& Call(uint32_t line, const std::string& name, Role role, uint64_t time) {
    Label label = Named(name);
    label.api = Api::kCudaRuntime;
    label.role = role;
    trace.Call(now_ * kUs, (now_ + time) * kUs, label, ++id_, {{.name = "f", .line = line}});
    return Work(time);
  }
  // The call takes 10.
  CudaProgram& Launch(uint32_t line, uint64_t time) {
    Call(line, "cudaLaunchKernel", Role::kLaunch, 10);
    const uint64_t start = std::max(now_, gpu_free_);
    gpu_free_ = start + time;
    trace.Kernel(start * kUs, gpu_free_ * kUs, "k", id_);
    return *this;
  }
  CudaProgram& Unrecorded(uint64_t time) {
    gpu_free_ += time;
    return *this;
  }
  // It returns `time` after the GPU has finished.
  CudaProgram& Drain(uint32_t line, const std::string& name, Role role, uint64_t time) {
    return Call(line, name, role, std::max(now_, gpu_free_) - now_ + time);
  }
  CudaProgram& Sync(uint32_t line, const std::string& name = "cudaDeviceSynchronize") {
    return Drain(line, name, Role::kWait, 5);
  }
  // The call takes 20, and the copy 1.
  CudaProgram& CopyAsync(uint32_t line, uint64_t bytes, Direction direction,
                         Memory host = Memory::kPinned) {
    Call(line, "cudaMemcpyAsync", Role::kCopy, 20);
    return AddCopy(std::max(now_, gpu_free_), 1, bytes, direction, host);
  }
  // The call waits for the GPU, and then for a copy that takes 200.
  CudaProgram& Copy(uint32_t line, uint64_t bytes, Direction direction,
                    Memory host = Memory::kPinned) {
    Drain(line, "cudaMemcpy", Role::kCopy, 200);
    return AddCopy(now_ - 200, 200, bytes, direction, host);
  }
  CudaProgram& Mpi() {
    trace.Mpi(now_ * kUs, (now_ + 20) * kUs, "MPI_Sendrecv", {});
    return Work(20);
  }
  CudaProgram& Malloc(uint32_t line) { return Call(line, "cudaMalloc", Role::kAllocate, 100); }
  CudaProgram& Free(uint32_t line) { return Drain(line, "cudaFree", Role::kFree, 50); }

  std::string Findings() const { return Read(trace.Bytes(), "advice", "rule site cost").rows; }
  std::string Messages() const { return Read(trace.Bytes(), "advice", "message").rows; }

  TraceBuilder trace;

 private:
  CudaProgram& AddCopy(uint64_t start, uint64_t time, uint64_t bytes, Direction direction,
                       Memory host) {
    Label label;
    label.direction = direction;
    label.source_memory = direction == kUp ? host : Memory::kDevice;
    label.target_memory = direction == kUp ? Memory::kDevice : host;
    trace.Add(Kind::kMemcpy, start * kUs, label,
              {{Field::kId, id_}, {Field::kDuration, time * kUs}, {Field::kBytes, bytes}});
    gpu_free_ = start + time;
    return *this;
  }

  uint64_t now_ = 0, gpu_free_ = 0, id_ = 0;
};

CudaProgram Loop(int times, const std::function<void(CudaProgram&)>& body) {
  return CudaProgram().Repeat(times, body);
}

TEST(NeedlessSync, IsSilentWhereMpiFollows) {
  const CudaProgram program = Loop(100, [](CudaProgram& p) { p.Launch(1, 100).Sync(2).Mpi(); });
  EXPECT_EQ(program.Findings(), "");
}

TEST(GpuGaps, FireWhereTheHostWasWhileTheGpuRanDry) {
  const CudaProgram program = Loop(
      4, [](CudaProgram& p) { p.Call(1, "cudaHostRegister", Role::kOther, 5000).Launch(2, 1000); });
  EXPECT_EQ(program.Findings(), "gpu-gaps | f (app.cu:1) | 12000000\n");
  EXPECT_THAT(program.Messages(), HasSubstr("in \"cudaHostRegister\": 3 times, for 4.00 ms"));
}

TEST(GpuGaps, AreSilentWhileKernelsHideTheHostsWorkOrGapsAreShort) {
  EXPECT_EQ(Loop(20, [](CudaProgram& p) { p.Work(5000).Launch(2, 6000); }).Findings(), "");
  EXPECT_EQ(Loop(20, [](CudaProgram& p) { p.Work(1500).Launch(2, 1000); }).Findings(), "");
}

TEST(TinyCopies, FireAtTheStartOfEachRun) {
  const CudaProgram program = Loop(50, [](CudaProgram& p) {
    p.CopyAsync(1, 100, kUp).CopyAsync(2, 200, kUp).CopyAsync(3, 300, kUp).Launch(4, 5);
  });
  // Two calls of 20 in each run, during 1 of which the copy before was running.
  EXPECT_EQ(program.Findings(), "tiny-copies | f (app.cu:1) | 1900000\n");
  EXPECT_THAT(program.Messages(),
              HasSubstr("150 copies of 200 B on average came in runs of about 3"));
}

TEST(TinyCopies, AreSilentIfLargeOrApartOrHiddenByKernels) {
  EXPECT_EQ(Loop(200, [](CudaProgram& p) { p.CopyAsync(1, 1 << 20, kUp); }).Findings(), "");
  EXPECT_EQ(Loop(200, [](CudaProgram& p) { p.CopyAsync(1, 8, kUp).Launch(2, 25); }).Findings(), "");
  EXPECT_THAT(Loop(200, [](CudaProgram& p) { p.CopyAsync(1, 8, kUp).Work(2000); }).Findings(),
              Not(HasSubstr("copies")));
  const auto copy = [](CudaProgram& p) { p.CopyAsync(2, 8, kUp); };
  EXPECT_EQ(CudaProgram().Launch(1, 10'000).Repeat(200, copy).Findings(), "");
}

TEST(PageableCopies, CostTheirCallsWithoutTheWaitForKernels) {
  const CudaProgram program =
      Loop(11, [](CudaProgram& p) { p.Launch(1, 1000).Copy(2, 4000, kDown, Memory::kPageable); });
  EXPECT_EQ(program.Findings(), "pageable-copies | f (app.cu:2) | 2000000\n");
  EXPECT_THAT(program.Messages(), HasSubstr("11 copies of 4.00 kB on average"));
  EXPECT_THAT(program.Messages(), HasSubstr("cudaMemcpyAsync"));
}

TEST(PageableCopies, AreSilentIfPinnedOrScalar) {
  const auto upload = [](Memory host) {
    return Loop(100, [&](CudaProgram& p) { p.CopyAsync(1, 1 << 20, kUp, host).Work(10); });
  };
  EXPECT_EQ(upload(Memory::kPageable).Findings(), "pageable-copies | f (app.cu:1) | 1980000\n");
  EXPECT_THAT(upload(Memory::kPageable).Messages(), Not(HasSubstr("cudaMemcpyAsync")));
  EXPECT_EQ(upload(Memory::kPinned).Findings(), "");
  EXPECT_EQ(Loop(50, [](CudaProgram& p) { p.Launch(1, 100).Copy(2, 8, kDown, Memory::kPageable); })
                .Findings(),
            "");
}

TEST(SyncCopies, FireForBlockingCalls) {
  const CudaProgram program =
      Loop(11, [](CudaProgram& p) { p.Launch(1, 1000).Copy(2, 1 << 20, kUp); });
  EXPECT_EQ(program.Findings(), "sync-copies | f (app.cu:2) | 2000000\n");
  EXPECT_THAT(program.Messages(), HasSubstr("11 synchronous copies of 1.05 MB on average blocked "
                                            "their thread for 13.2 ms"));
}

TEST(SyncCopies, FireForACopyThatIsWaitedForAtOnce) {
  const CudaProgram program = Loop(101, [](CudaProgram& p) {
    p.CopyAsync(1, 4000, kUp).Sync(2, "cudaStreamSynchronize").Launch(3, 100).Work(100);
  });
  // 20 + 1 + 5 in each round. Of the first, which pays for initialisation, only the 1.
  EXPECT_EQ(program.Findings(), "sync-copies | f (app.cu:1) | 2601000\n");
}

TEST(SyncCopies, AreSilentIfAsynchronousOrASmallResult) {
  EXPECT_EQ(Loop(99, [](CudaProgram& p) { p.CopyAsync(1, 1 << 20, kUp).Launch(2, 5); }).Findings(),
            "");
  EXPECT_EQ(Loop(99, [](CudaProgram& p) { p.Launch(1, 100).Copy(2, 4000, kDown); }).Findings(), "");
}

TEST(NeedlessSync, CostsTheGapBeforeTheNextKernel) {
  const CudaProgram program = Loop(101, [](CudaProgram& p) { p.Launch(1, 100).Sync(2); });
  EXPECT_EQ(program.Findings(), "needless-sync | f (app.cu:2) | 1500000\n");
  EXPECT_THAT(program.Messages(), HasSubstr("100 synchronisations, which took 10.5 ms"));
}

TEST(NeedlessSync, CostsNoMoreThanItsOwnLength) {
  const CudaProgram program = Loop(301, [](CudaProgram& p) { p.Launch(1, 20).Work(100).Sync(2); });
  EXPECT_EQ(program.Findings(), "needless-sync | f (app.cu:2) | 1500000\n");
}

TEST(NeedlessSync, IsSilentIfTheHostUsesTheResult) {
  const std::function<void(CudaProgram&)> uses[] = {
      [](CudaProgram& p) { p.Sync(2).Copy(3, 8, kDown); },
      [](CudaProgram& p) { p.CopyAsync(2, 8, kDown).Launch(3, 100).Sync(4); },
      [](CudaProgram& p) {
        p.Sync(2, "cudaEventSynchronize").Call(3, "cudaEventElapsedTime", Role::kOther, 1);
      },
      [](CudaProgram& p) { p.Sync(2).Work(500); },
      [](CudaProgram& p) { p.Drain(2, "cudaStreamWaitEvent", Role::kWait, 5); },
  };
  for (const auto& use : uses) {
    EXPECT_EQ(Loop(200, [&](CudaProgram& p) { use(p.Launch(1, 100)); }).Findings(), "")
        << &use - uses;
  }
}

TEST(LaunchBound, FiresAtTheSiteWithTheLongestGaps) {
  const CudaProgram program =
      Loop(100, [](CudaProgram& p) { p.Launch(1, 2).Work(30).Launch(2, 2); });
  EXPECT_EQ(program.Findings(), "launch-bound | f (app.cu:2) | 4592000\n");  // 100 * 38 + 99 * 8
  EXPECT_THAT(program.Messages(), HasSubstr("200 kernels of 2.00 us on average, in 1 stretch,"));
}

TEST(LaunchBound, IsSilentIfTheGpuIsMostlyBusyOrTheHostHasOtherWork) {
  EXPECT_EQ(Loop(300, [](CudaProgram& p) { p.Launch(1, 40).Work(40); }).Findings(), "");
  EXPECT_EQ(Loop(300, [](CudaProgram& p) { p.Launch(1, 60).Work(200); }).Findings(), "");
  EXPECT_EQ(Loop(300, [](CudaProgram& p) { p.Launch(1, 2).Work(1000); }).Findings(), "");
}

TEST(LaunchBound, IsSilentIfTheKernelsWereQueuedInTime) {
  TraceBuilder t;
  for (uint64_t i = 1; i <= 300; ++i) {
    t.Launch(i, i + 1, i).Kernel(i * 20 * kUs, (i * 20 + 2) * kUs, "k", i);
  }
  EXPECT_EQ(Read(t.Bytes(), "advice", "rule").rows, "");
}

TEST(AllocationInLoop, CostsItsCallsWithoutTheWaitForKernels) {
  CudaProgram program;
  program.Call(9, "cudaFree", Role::kFree, 300'000);
  program.Repeat(21, [](CudaProgram& p) { p.Malloc(1).Launch(2, 1000).Free(3); });
  // 20 allocations of 100 and the frees of 50 before them.
  EXPECT_EQ(program.Findings(), "allocation-in-loop | f (app.cu:1) | 3000000\n");
  EXPECT_THAT(program.Messages(), HasSubstr("20 times. The GPU stood idle for 2.00 ms in those"));
}

TEST(AllocationInLoop, IsSilentAtStartUpAndForPools) {
  CudaProgram start_up;
  start_up.Launch(1, 10).Repeat(50, [](CudaProgram& p) { p.Malloc(2); }).Launch(3, 100);
  EXPECT_THAT(start_up.Repeat(50, [](CudaProgram& p) { p.Free(4); }).Findings(),
              Not(HasSubstr("allocation")));
  const auto pooled = [](CudaProgram& p) {
    p.Call(1, "cudaMallocAsync", Role::kAllocate, 100).Launch(2, 5);
    p.Call(3, "cudaFreeAsync", Role::kFree, 50);
  };
  EXPECT_EQ(Loop(50, pooled).Findings(), "");
}

TEST(Advice, LeavesOutTrifles) {
  const auto round = [](CudaProgram& p) { p.Launch(1, 100).Sync(2); };
  EXPECT_EQ(Loop(60, round).Findings(), "");
  EXPECT_EQ(Loop(101, round).Work(1000).Launch(3, 150'000).Findings(), "");
  EXPECT_NE(Loop(101, round).Work(1000).Launch(3, 130'000).Findings(), "");
}

TEST(Advice, LeavesOutTheFirstCall) {
  const auto copy = [](CudaProgram& p) { p.Copy(1, 1 << 20, kUp); };
  EXPECT_EQ(Loop(5, copy).Findings(), "");
  EXPECT_EQ(Loop(6, copy).Findings(), "sync-copies | f (app.cu:1) | 1000000\n");
}

TEST(Advice, DoesNotChargeACopyForWaitingOnWorkThatTheTraceLacks) {
  const CudaProgram program = Loop(11, [](CudaProgram& p) {
    p.Launch(1, 10).Unrecorded(5000).Copy(2, 1000, kDown, Memory::kPageable);
  });
  EXPECT_EQ(program.Findings(), "pageable-copies | f (app.cu:2) | 2510000\n");  // 10 * (51 + 200)
}

TEST(Advice, SumsRanksButNeedsRepetitionWithinOneAndPutsTheLargestFirst) {
  std::vector<std::string> traces;
  for (uint32_t rank = 0; rank < 8; ++rank) {
    CudaProgram program = Loop(11, [](CudaProgram& p) { p.Launch(1, 100).Sync(2); });
    program.Repeat(5, [](CudaProgram& p) { p.Copy(3, 1 << 20, kUp); }).Copy(4, 1 << 20, kUp);
    program.trace.process.rank = static_cast<Rank>(rank);
    program.trace.process.pid = static_cast<Pid>(100 + rank);
    traces.push_back(program.trace.Bytes());
  }
  EXPECT_EQ(Read(traces, "advice", "rule site cost").rows,
            "sync-copies | f (app.cu:3) | 6400000\n"
            "needless-sync | f (app.cu:2) | 1200000\n");
}

std::string Rendered(std::vector<Row> rows, size_t width) {
  const Job none;
  Facts facts(none);
  Table table = Summary(facts, {{ReportNamed("advice")}}).Result().tables.at(0);
  table.rows = std::move(rows);
  std::string text;
  const auto output = StringOutput(text);
  WriteText(table, width, *output);
  output->Finish();
  return text;
}

TEST(AdviceText, IsWrappedAndEscaped) {
  const Name message("All of these calls together took 1.50 ms. Try \x1b[2J less.");
  EXPECT_EQ(Rendered({{Name("a"), Name("f (a.c:1)"), uint64_t{3000}, message},
                      {Name("b"), Name("solver::Step\n (solver.cc:12)"), uint64_t{2000}, Name("x")},
                      {Name("c"), Cell(), uint64_t{1000}, Name("y")}},
                     40),
            R"(Advice (advice)
1. a: 3.00 us at stake in f (a.c:1)
   All of these calls together took
   1.50 ms. Try \x1b[2J less.

2. b: 2.00 us at stake
   in solver::Step\n (solver.cc:12)
   x

3. c: 1.00 us at stake
   y

Findings can overlap, so their times do
not add up.
)");
}

TEST(AdviceText, SaysWhenThereAreNoFindings) {
  EXPECT_EQ(Rendered({}, 80), "Advice (advice)\nNo findings: no rule saw enough time at stake.\n");
}

}  // namespace
}  // namespace gpuprof::test
