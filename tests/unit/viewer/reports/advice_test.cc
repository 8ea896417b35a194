#include <gmock/gmock.h>

#include "tests/unit/viewer/cuda_program.h"
#include "viewer-export/export/tables/table_writers.h"

namespace gpuprof::test {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

std::string RulesAndSites(const CudaProgram& program) {
  return Read(program.trace.Bytes(), "advice", "rule site").rows;
}

TEST(GpuGaps, SaveWhatTheKernelsDoNotHideAtAnyLength) {
  for (const uint64_t gap : {300, 900, 5000}) {
    const CudaProgram program = Loop(21, [&](CudaProgram& p) {
      p.Call(1, "cudaHostRegister", Role::kOther, gap).Launch(2, 100);
    });
    // The first gap is start-up.
    CudaProgram fixed;
    fixed.Work(gap).Repeat(21, [](CudaProgram& p) { p.Launch(2, 100); });
    EXPECT_THAT(program.Findings(), StartsWith(fmt::format("gpu-gaps | f (app.cu:1) | {}\n",
                                                           program.Duration() - fixed.Duration())));
  }
}

TEST(GpuGaps, AreSilentWhileKernelsHideTheHostsWork) {
  EXPECT_EQ(Loop(20, [](CudaProgram& p) { p.Work(5000).Launch(2, 6000); }).Findings(), "");
}

TEST(GpuGaps, LeaveOutStartUpAndShutdown) {
  CudaProgram program;
  program.Call(1, "cudaSetDevice", Role::kOther, 50'000).Launch(2, 1000).Sync(3);
  EXPECT_EQ(program.Call(4, "cudaDeviceReset", Role::kOther, 50'000).Findings(), "");
}

TEST(GpuGaps, IncludeTheLastTurnOfALoop) {
  const auto program = [](uint64_t save) {
    CudaProgram turns;
    return turns.Repeat(4, [&](CudaProgram& p) {
      p.Launch(1, 10'000).Sync(2).Call(3, "cudaHostRegister", Role::kOther, save);
    });
  };
  EXPECT_THAT(program(5000).Findings(),
              StartsWith(fmt::format("gpu-gaps | f (app.cu:3) | {}\n",
                                     program(5000).Duration() - program(0).Duration())));
}

TEST(Advice, HasOneFloorOfThreePercent) {
  const auto stalled = [](uint64_t stall) {
    CudaProgram program;
    program.Launch(1, 50'000).Sync(2).Call(3, "cudaHostRegister", Role::kOther, stall);
    return RulesAndSites(program.Launch(4, 50'000));
  };
  EXPECT_EQ(stalled(3000), "");
  EXPECT_EQ(stalled(3200), "gpu-gaps | f (app.cu:3)\n");
}

TEST(TinyKernels, AreFoundBehindLongOnesThatHideTheirLaunches) {
  const auto program = [](int tiny) {
    return Loop(5,
                [&](CudaProgram& p) {
                  p.Launch(1, 3000).Repeat(tiny, [](CudaProgram& q) { q.Launch(2, 2); });
                })
        .Launch(1, 3000);
  };
  EXPECT_EQ(program(200).Findings(), fmt::format("tiny-kernels | f (app.cu:2) | {}\n",
                                                 program(200).Duration() - program(0).Duration()));
  EXPECT_EQ(program(20).Findings(), "");
}

TEST(TinyKernels, HaveTheGapsBetweenQueuedOnes) {
  const auto program = [](uint64_t kernel) {
    CudaProgram queued;
    return queued.Launch(1, 100).Repeat(200,
                                        [&](CudaProgram& p) { p.Unrecorded(2).Launch(2, kernel); });
  };
  EXPECT_EQ(RulesAndSites(program(20)), "tiny-kernels | f (app.cu:2)\n");
  EXPECT_EQ(RulesAndSites(program(200)), "");
}

TEST(LaunchBound, GathersLinesThatAreEachTooSmall) {
  const CudaProgram program = Loop(5, [](CudaProgram& p) {
    for (uint32_t line = 1; line <= 60; ++line) p.Work(line == 7 ? 30 : 20).Launch(line, 2);
  });
  EXPECT_EQ(RulesAndSites(program), "launch-bound | f (app.cu:7)\n");
  EXPECT_THAT(program.Messages(), HasSubstr("each of the GPU's 300 operations"));
}

TEST(LaunchBound, DoesNotCountWhatAnotherFindingHas) {
  const CudaProgram program = Loop(5, [](CudaProgram& p) {
    p.Call(1, "cudaHostRegister", Role::kOther, 3000).Repeat(100, [](CudaProgram& q) {
      q.Launch(2, 1);
    });
  });
  EXPECT_EQ(RulesAndSites(program), "gpu-gaps | f (app.cu:1)\nlaunch-bound | f (app.cu:2)\n");
}

TEST(LaunchBound, IsNotTheCauseIfTheKernelsWereQueuedInTime) {
  TraceBuilder t;
  for (uint64_t i = 1; i <= 300; ++i) {
    t.Launch(i, i + 1, i).Kernel(i * 20 * kUs, (i * 20 + 2) * kUs, "k", i);
  }
  EXPECT_EQ(Read(t.Bytes(), "advice", "rule").rows, "tiny-kernels\n");
}

TEST(Copies, AreToldApartByTheirPattern) {
  const auto first = [](const std::function<void(CudaProgram&)>& body) {
    const std::string findings = RulesAndSites(Loop(20, body));
    return findings.substr(0, findings.find('\n'));
  };
  EXPECT_EQ(first([](CudaProgram& p) {
              p.Repeat(9, [](CudaProgram& q) { q.CopyAsync(1, 100, kUp); }).Launch(2, 5);
            }),
            "tiny-copies | f (app.cu:1)");
  EXPECT_EQ(
      first([](CudaProgram& p) { p.Launch(1, 1000).Copy(2, 4000, kDown, Memory::kPageable); }),
      "pageable-copies | f (app.cu:2)");
  EXPECT_EQ(first([](CudaProgram& p) { p.Launch(1, 1000).Copy(2, 1 << 20, kUp); }),
            "sync-copies | f (app.cu:2)");
}

TEST(Copies, AreSilentIfKernelsHideThem) {
  const auto copy = [](CudaProgram& p) { p.CopyAsync(2, 8, kUp); };
  EXPECT_EQ(CudaProgram().Launch(1, 10'000).Repeat(200, copy).Findings(), "");
}

TEST(Copies, AreNotChargedForWaitingOnWorkThatTheTraceLacks) {
  const CudaProgram program = Loop(11, [](CudaProgram& p) {
    p.Launch(1, 10).Unrecorded(50'000).Copy(2, 1000, kDown, Memory::kPageable);
  });
  EXPECT_EQ(program.Findings(), "");
}

TEST(Synchronisations, ComeBeforeTheHostWorkThatTheyExpose) {
  const CudaProgram scalar = Loop(50, [](CudaProgram& p) {
    p.Work(300).Launch(1, 400).CopyAsync(2, 4, kDown).Sync(2, "cudaStreamSynchronize");
  });
  EXPECT_THAT(RulesAndSites(scalar), StartsWith("scalar-sync | f (app.cu:2)\n"));
  const CudaProgram plain = Loop(50, [](CudaProgram& p) { p.Work(300).Launch(1, 400).Sync(2); });
  EXPECT_THAT(RulesAndSites(plain), StartsWith("needless-sync | f (app.cu:2)\n"));
}

TEST(Synchronisations, AreSilentIfTheGpuHardlyWaits) {
  EXPECT_EQ(Loop(50, [](CudaProgram& p) { p.Launch(1, 1000).Sync(2); }).Findings(), "");
}

TEST(Synchronisations, AreRemovedTogetherWhereOneAloneGainsNothing) {
  const CudaProgram program =
      Loop(50, [](CudaProgram& p) { p.Work(300).Launch(1, 400).Sync(2).Launch(3, 5).Sync(4); });
  EXPECT_THAT(Read(program.trace.Bytes(), "advice", "whatif").rows,
              StartsWith("gpuprof whatif TRACES --no-sync app.cu:2 --no-sync app.cu:4\n"));
}

TEST(Synchronisations, IncludeOneThatOnlyFollowsABlockingCopy) {
  const CudaProgram program = Loop(50, [](CudaProgram& p) {
    p.Work(300).Launch(1, 400).Copy(2, 4, kDown, Memory::kPageable).Sync(3);
  });
  EXPECT_THAT(RulesAndSites(program), StartsWith("scalar-sync | f (app.cu:2)\n"));
}

TEST(AllocationInLoop, IsAtTheAllocation) {
  const CudaProgram program = Loop(21, [](CudaProgram& p) { p.Malloc(1).Launch(2, 1000).Free(3); });
  EXPECT_EQ(RulesAndSites(program), "allocation-in-loop | f (app.cu:1)\n");
}

TEST(AllocationInLoop, IsSilentAtStartUpAndForPools) {
  CudaProgram start_up;
  start_up.Launch(1, 10).Repeat(50, [](CudaProgram& p) { p.Malloc(2); }).Launch(3, 100);
  EXPECT_THAT(start_up.Findings(), Not(HasSubstr("allocation")));
  const auto pooled = [](CudaProgram& p) {
    p.Call(1, "cudaMallocAsync", Role::kAllocate, 100).Launch(2, 5);
    p.Call(3, "cudaFreeAsync", Role::kFree, 50);
  };
  EXPECT_THAT(Loop(50, pooled).Findings(), Not(HasSubstr("allocation")));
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
  const auto row = [](const char* rule, Cell site, const char* message, uint64_t saving) {
    return Row{Name(rule), site, saving, Name(message), saving, saving / 100.0, Name("gpuprof x")};
  };
  EXPECT_EQ(
      Rendered(
          {row("a", Name("f (a.c:1)"),
               "All of these calls together took 1.50 ms in all. Try \x1b[2J less.", 3000),
           row("b", Name("solver::Step\n (solver.cc:12)"), "x", 2000), row("c", Cell(), "y", 1000)},
          50),
      R"(Advice (advice)
1. a: saves at most 3.00 us (30%) in f (a.c:1)
   All of these calls together took 1.50 ms in
   all. Try \x1b[2J less.
   $ gpuprof x

2. b: saves at most 2.00 us (20%)
   in solver::Step\n (solver.cc:12)
   x
   $ gpuprof x

3. c: saves at most 1.00 us (10%)
   y
   $ gpuprof x

Findings can overlap, so their savings do not add
up.
)");
}

TEST(AdviceText, SaysWhenThereAreNoFindings) {
  EXPECT_THAT(Rendered({}, 80),
              testing::StartsWith(
                  "Advice (advice)\nNo findings: no wait or overhead costs 3% of the run."));
}

}  // namespace
}  // namespace gpuprof::test
