#include "viewer-export/reports/diff/diff.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "tests/unit/viewer/times.h"
#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/export/stacks/folded.h"
#include "viewer-export/job/runs.h"

namespace gpuprof::test {
namespace {

// Each piece of work follows the previous one.
struct ComparedProgram : TraceBuilder {
  ComparedProgram& Kernels(const std::string& name, int count, uint64_t duration,
                           uint32_t line = 1) {
    for (int i = 0; i < count; ++i, now += duration) {
      ++id;
      Launch(now, now, id, {{"step", "/src/app.cu", line}}).Kernel(now, now + duration, name, id);
    }
    return *this;
  }
  ComparedProgram& Upload(uint64_t duration, uint64_t bytes, Memory from = Memory::kPinned) {
    Copy(now, now + duration, bytes, Direction::kHostToDevice, from, Memory::kDevice);
    now += duration;
    return *this;
  }
  ComparedProgram& Samples(const std::string& name, int count, uint32_t line = 1) {
    for (int i = 0; i < count; ++i)
      Sample(now += kMs, kMs, {{"main", "/src/app.cu", line}, {name}});
    return *this;
  }

  uint64_t now = 0, id = 0;
};

DiffProfile ProfileOf(const std::vector<std::string>& traces) {
  Notes notes;
  return ReadDiffProfile(OpenJob(traces, {.clocks = true}),
                         {kDiffKernels, kDiffMemcpy, kDiffNvtx, kDiffOps, kDiffCpu}, notes);
}
DiffProfile ProfileOf(const std::string& bytes) { return ProfileOf(std::vector{bytes}); }

Diff Compare(const TraceBuilder& a, const TraceBuilder& b) {
  return {ProfileOf(a.Bytes()), ProfileOf(b.Bytes())};
}

std::string CellText(std::monostate /*empty*/) { return "-"; }
std::string CellText(Name name) { return std::string(name.View()); }
std::string CellText(auto number) { return fmt::format("{}", number); }

std::string Rows(const Diff& diff, DiffKind kind, const std::string& columns) {
  const Table table = diff.Rows(kind, SIZE_MAX);
  std::string text;
  for (const Row& row : table.rows) {
    std::istringstream names(columns);
    const char* separator = "";
    for (std::string name; names >> name; separator = " | ") {
      text += separator + std::visit([](auto cell) { return CellText(cell); },
                                     row.at(table.FindColumn(name).value_or(SIZE_MAX)));
    }
    text += '\n';
  }
  return text;
}

std::string GateAtFivePercent(const TraceBuilder& a, const TraceBuilder& b) {
  constexpr const char* kOutcomes[] = {"fails", "within noise", "too small"};
  std::string text;
  for (const auto [kind, outcome] : Compare(a, b).Gate(0.05)) {
    text += fmt::format("{} {};", kDiffReports[kind].name, kOutcomes[static_cast<int>(outcome)]);
  }
  return text;
}

TEST(Diff, ListsTheLargestChangeFirstWithWhatCameAndWent) {
  ComparedProgram a, b;
  a.Kernels("gemm", 4, 100 * kUs).Kernels("relu", 4, 80 * kUs).Kernels("old", 1, 30 * kUs);
  b.Kernels("gemm", 4, 125 * kUs).Kernels("relu", 2, 80 * kUs).Kernels("fused", 1, 500);
  a.Kernels("add", 4, 50 * kUs).Kernels("fill", 1, kUs);
  b.Kernels("add", 4, 51 * kUs).Kernels("fill", 1, kUs);
  EXPECT_EQ(Rows(Compare(a, b), kDiffKernels,
                 "name before after change change_percent before_count after_count verdict"),
            "relu | 320000 | 160000 | -160000 | -50 | 4 | 2 | faster\n"
            "gemm | 400000 | 500000 | 100000 | 25 | 4 | 4 | slower\n"
            "old | 30000 | 0 | -30000 | -100 | 1 | 0 | gone\n"
            "add | 200000 | 204000 | 4000 | 2 | 4 | 4 | noise\n"
            "fused | 0 | 500 | 500 | - | 0 | 1 | new\n"
            "fill | 1000 | 1000 | 0 | 0 | 1 | 1 | same\n");
}

TEST(Diff, NoiseOfTimedEventsIsThreeStandardErrors) {
  ComparedProgram a, b;
  a.Kernels("k", 1, 60 * kUs).Kernels("k", 1, 100 * kUs);
  b.Kernels("k", 1, 120 * kUs).Kernels("k", 1, 160 * kUs);
  // Each side has n s^2 = 2 * 800, and 5% of the means are 4 and 7: 3 sqrt(3265) = 171.42 us.
  EXPECT_EQ(Rows(Compare(a, b), kDiffKernels, "change noise verdict"), "120000 | 171421 | noise\n");
}

TEST(Diff, NoiseOfSamplesIsPoisson) {
  ComparedProgram a, b;
  a.Samples("hot", 30).Samples("warm", 10).Samples("rare", 4);
  b.Samples("hot", 70).Samples("warm", 15).Samples("added", 16);
  EXPECT_EQ(Rows(Compare(a, b), kDiffCpu, "name site change noise verdict"),
            "hot | main (app.cu:1) | 40000000 | 30000000 | slower\n"
            "added | main (app.cu:1) | 16000000 | 12000000 | new\n"
            "warm | main (app.cu:1) | 5000000 | 15000000 | noise\n"
            "rare | main (app.cu:1) | -4000000 | 6000000 | noise\n");
}

TEST(Diff, FewRowsDrawnFromOneDistributionCountAsChanged) {
  std::mt19937 random(1);  // NOLINT: the same draws each time.
  std::lognormal_distribution<double> duration(11, 0.5);
  ComparedProgram runs[2];
  for (ComparedProgram& run : runs) {
    for (int i = 0; i < 6000; ++i) {
      run.Kernels(fmt::format("k{}", i % 300), 1, duration(random));
      if (i % 200 == 0) run.NextFrame();
    }
  }
  const std::string verdicts = Rows(Compare(runs[0], runs[1]), kDiffKernels, "verdict");
  EXPECT_EQ(std::ranges::count(verdicts, '\n'), 300);
  EXPECT_LE(std::ranges::count(verdicts, 'r'), 5);  // In "slower" and "faster".
}

TEST(Diff, CopiesOfUnlikeSizesAreNotEachOthersNoise) {
  ComparedProgram a, b;
  a.Upload(kUs, 100).Upload(1000 * kUs, 1 << 24).Upload(7 * kUs, 100, Memory::kPageable);
  b.Upload(kUs, 100).Upload(1500 * kUs, 1 << 24);
  EXPECT_EQ(Rows(Compare(a, b), kDiffMemcpy, "name change verdict"),
            "Memcpy HtoD (Pinned -> Device) | 500000 | slower\n"
            "Memcpy HtoD (Pageable -> Device) | -7000 | gone\n");
}

TEST(Diff, NestedTimeCountsOnceInTheTotalAndTheChildIsTheCause) {
  const auto step = [](uint64_t load) {
    TraceBuilder t;
    return t.Push(0, "step").Push(0, "load").Pop(load).Pop(load + 10 * kMs);
  };
  const Diff diff = Compare(step(10 * kMs), step(30 * kMs));
  EXPECT_EQ(Rows(diff, kDiffNvtx, "name change self_change verdict"),
            "load | 20000000 | 20000000 | slower\nstep | 20000000 | 0 | slower\n");
  EXPECT_EQ(diff.Total(kDiffNvtx).Growth(), 20 * kMs);
  ASSERT_EQ(diff.Causes(kDiffNvtx).size(), 1);
  EXPECT_EQ(diff.Causes(kDiffNvtx)[0]->key.name.View(), "load");
}

TEST(Diff, ComparesOperators) {
  const auto linear = [](uint64_t duration) {
    Label label = Named("aten::linear");
    label.scope = Scope::kOperator;
    TraceBuilder t;
    t.Add(Kind::kOperatorBegin, 0, label, {{Field::kId, 1}});
    return t.Add(Kind::kOperatorEnd, duration, {}, {{Field::kId, 1}});
  };
  EXPECT_EQ(Rows(Compare(linear(90 * kMs), linear(40 * kMs)), kDiffOps, "name site change verdict"),
            "aten::linear | - | -50000000 | faster\n");
}

TEST(DiffSites, MatchAfterTheirLinesMoveOntoEachOther) {
  ComparedProgram a, b;
  a.Kernels("k", 2, 10 * kUs, 9).Kernels("k", 2, 50 * kUs, 10);
  b.Kernels("k", 2, 10 * kUs, 10).Kernels("k", 2, 80 * kUs, 11);
  EXPECT_EQ(Rows(Compare(a, b), kDiffKernels, "site before_site change"),
            "step (app.cu:11) | step (app.cu:10) | 60000\n"
            "step (app.cu:10) | step (app.cu:9) | 0\n");
}

TEST(DiffSites, AnInsertedLaunchIsTheNewOne) {
  ComparedProgram a, b;
  a.Kernels("k", 2, kUs, 10).Kernels("k", 5, kUs, 11);
  b.Kernels("k", 2, kUs, 10).Kernels("k", 3, kUs, 11).Kernels("k", 5, kUs, 12);
  EXPECT_EQ(Rows(Compare(a, b), kDiffKernels, "site before_site verdict"),
            "step (app.cu:11) | - | new\n"
            "step (app.cu:10) | - | same\n"
            "step (app.cu:12) | step (app.cu:11) | same\n");
}

TEST(DiffSites, WorkThatShiftsBetweenUnmovedLinesIsAChange) {
  ComparedProgram a, b;
  a.Samples("f", 100, 10).Samples("f", 5, 20).Samples("f", 1, 30);
  b.Samples("f", 5, 10).Samples("f", 100, 20);
  EXPECT_EQ(Rows(Compare(a, b), kDiffCpu, "site verdict"),
            "main (app.cu:10) | faster\nmain (app.cu:20) | slower\nmain (app.cu:30) | noise\n");
}

TEST(DiffGate, FailsOnlyAboveTheLimit) {
  const auto gemm = [](uint64_t duration) {
    return ComparedProgram().Kernels("gemm", 50, duration);
  };
  EXPECT_EQ(GateAtFivePercent(gemm(1000 * kUs), gemm(1051 * kUs)), "kernels fails;");
  EXPECT_EQ(GateAtFivePercent(gemm(1000 * kUs), gemm(1049 * kUs)), "");
  EXPECT_EQ(GateAtFivePercent(gemm(1000 * kUs), gemm(500 * kUs)), "");
}

TEST(DiffGate, PassesATinyRowOrTotalThatDoublesAndARename) {
  ComparedProgram a, b;
  a.Kernels("gemm", 10, kMs).Kernels("tiny", 10, kUs).Upload(20 * kUs, 8);
  b.Kernels("gemm_v2", 10, kMs).Kernels("tiny", 10, 2 * kUs).Upload(40 * kUs, 8);
  EXPECT_EQ(GateAtFivePercent(a, b), "memcpy too small;");
}

TEST(DiffGate, PassesGrowthWithinTheNoise) {
  EXPECT_EQ(
      GateAtFivePercent(ComparedProgram().Samples("f", 100), ComparedProgram().Samples("f", 120)),
      "cpu within noise;");
}

TEST(DiffGate, PassesARangeThatLostATimeSliceButNotManyThatGrew) {
  const auto ranges = [](uint64_t count, uint64_t duration) {
    TraceBuilder t;
    for (uint64_t i = 0; i < count; ++i) t.Push(i * duration, "step").Pop((i + 1) * duration);
    return t;
  };
  EXPECT_EQ(GateAtFivePercent(ranges(1, 4 * kMs), ranges(1, 12 * kMs)), "nvtx within noise;");
  EXPECT_EQ(GateAtFivePercent(ranges(100, 40 * kUs), ranges(100, 120 * kUs)), "nvtx fails;");
}

TEST(DiffGate, FailsOnManyRowsThatAreEachWithinTheNoise) {
  ComparedProgram a, b;
  for (int i = 0; i < 30; ++i) {
    a.Samples(fmt::format("f{}", i), 4);
    b.Samples(fmt::format("f{}", i), 8);
  }
  EXPECT_EQ(GateAtFivePercent(a, b), "cpu fails;");
}

TEST(DiffGate, AnErraticRowDoesNotHideASteadyOne) {
  ComparedProgram a, b;
  a.Kernels("allreduce", 1, 10 * kMs).Kernels("allreduce", 3, kUs).Kernels("gemm", 10, kMs);
  b.Kernels("allreduce", 1, 10 * kMs).Kernels("allreduce", 3, kUs).Kernels("gemm", 10, 2 * kMs);
  EXPECT_TRUE(Compare(a, b).Total(kDiffKernels).IsNoise());
  EXPECT_EQ(GateAtFivePercent(a, b), "kernels fails;");
}

TEST(Diff, DoubtsWhatLostEventsCouldExplain) {
  ComparedProgram whole, part;
  whole.Kernels("gemm", 10, kMs).Kernels("last", 1, kMs).Kernels("relu", 1, 100 * kUs);
  part.Kernels("gemm", 5, kMs).Kernels("relu", 1, 200 * kUs);
  ComparedProgram dropped = part, unreported = part;
  dropped.Drop(6);
  unreported.Launch(part.now, part.now, 99);
  for (const std::string& lossy : {dropped.Bytes(), unreported.Bytes(), part.Bytes(0)}) {
    EXPECT_EQ(Rows({ProfileOf(whole.Bytes()), ProfileOf(lossy)}, kDiffKernels, "verdict"),
              "faster?\ngone?\nslower\n");
    EXPECT_EQ(Rows({ProfileOf(lossy), ProfileOf(whole.Bytes())}, kDiffKernels, "verdict"),
              "slower?\nnew?\nfaster\n");
  }
}

TEST(Diff, TakesOnlyNotesOfLossForLoss) {
  const auto on_host = [](uint32_t rank) {
    ComparedProgram program;
    program.Kernels("gemm", 3, kMs).Pop(5);
    program.process.run_is_shared = true;
    program.process.world_size = 2;
    program.process.rank = Rank{rank};
    program.process.boot_id = std::to_string(rank);
    return program.Bytes();
  };
  const std::vector whole{on_host(0), on_host(1)};
  EXPECT_THAT(
      Read(whole, "ranks", "rank").notes,
      testing::AllOf(testing::HasSubstr("by the wall clock"), testing::HasSubstr("no begin")));
  EXPECT_FALSE(ProfileOf(whole).is_incomplete);
  EXPECT_TRUE(ProfileOf(whole[0]).is_incomplete);  // A rank is missing.

  ComparedProgram stopped;
  stopped.Kernels("gemm", 3, kMs).Notice("CUDA tracing stopped early");
  EXPECT_TRUE(ProfileOf(stopped.Bytes()).is_incomplete);
}

TEST(DiffStacks, HaveBothWeights) {
  ComparedProgram a, b;
  a.Samples("f", 2).Samples("g", 1).Kernels("k", 2, 10, 5);
  b.Samples("f", 3).Samples("h", 1).Kernels("k", 1, 70, 6);
  Notes notes;
  std::string cpu, gpu;
  WriteStackDiff({OpenJob({a.Bytes()}, {}), notes}, {OpenJob({b.Bytes()}, {}), notes},
                 *StringOutput(cpu), *StringOutput(gpu));
  EXPECT_EQ(cpu, "main;f 2000000 3000000\nmain;g 1000000 0\nmain;h 0 1000000\n");
  EXPECT_EQ(gpu, "step;cudaLaunchKernel;k 20 70\n");
}

}  // namespace
}  // namespace gpuprof::test
