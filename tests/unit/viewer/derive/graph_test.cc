// Predictions, against programs that are simulated again with the change made.
#include <gmock/gmock.h>

#include <random>

#include "tests/unit/viewer/cuda_program.h"
#include "tests/unit/viewer/mpi_program.h"
#include "viewer-export/derive/graph/dependencies.h"

namespace gpuprof::test {
namespace {

int64_t Predicted(const std::vector<std::string>& traces, const Scenario& scenario) {
  std::vector<Name> targets;
  targets.reserve(scenario.scales.size());
  for (const Scale& scale : scenario.scales)
    targets.emplace_back(IsReservedName(scale.name) ? "" : scale.name);
  const Facts::Ask ask = [&](Facts& facts) { facts.Get<Dependencies>(targets); };
  const Job job = OpenJob(traces, Facts::PassesFor(ask));
  Notes notes;
  const auto facts = DeriveFacts(job, ask, notes);
  auto& dependencies = facts->Get<Dependencies>(targets);
  return static_cast<int64_t>(dependencies.Path().Duration()) -
         PredictSavings(dependencies.TheGraph(), {&scenario, 1})[0];
}

// "solve" takes `factor` times as long on the odd ranks.
MpiProgram RandomRanks(uint32_t seed, double factor) {
  std::mt19937 random(seed);
  MpiProgram program(4);
  for (int step = 0; step < 30; ++step) {
    for (uint32_t rank = 0; rank < 4; ++rank) {
      program.Work(rank, "solve",
                   std::llround(4 * (1 + random() % 999'983) * (rank % 2 != 0 ? factor : 1)));
      program.Work(rank, "pack", 1 + random() % 999'983);
    }
    const uint32_t choice = random() % 4, from = random() % 4, to = (from + 1 + random() % 3) % 4;
    if (choice == 0) program.Allreduce();
    if (choice == 1) program.Broadcast(from);
    if (choice >= 2) program.Message(from, to);
  }
  return program;
}

TEST(Whatif, EqualsARerunOfRandomRanks) {
  for (uint32_t seed = 0; seed < 12; ++seed) {
    const double factor = seed % 2 == 0 ? 0.25 : 2;
    const Scenario scenario{.scales = {{"solve", "", factor}}, .ranks = {{Rank{1}, Rank{3}}}};
    EXPECT_NEAR(Predicted(RandomRanks(seed, 1).Traces(), scenario),
                RandomRanks(seed, factor).Duration(), 100)
        << seed;
  }
}

TEST(Whatif, IsNotBiasedByStepsAsShortAsTheSamplingPeriod) {
  const auto steps = [](uint64_t dump) {
    MpiProgram program(2);
    for (int step = 0; step < 300; ++step) {
      for (const uint32_t rank : {0, 1}) {
        program.SampledWork(rank, "solve", 613 * kUs);
        program.SampledWork(rank, "dump", dump);
      }
      program.Allreduce();
    }
    return program;
  };
  const int64_t rerun = steps(0).Duration();
  EXPECT_NEAR(Predicted(steps(624 * kUs).Traces(), {{{"dump", "", 0}}}), rerun, 0.03 * rerun);
}

TEST(Whatif, IsNotBiasedByStepsWhoseLengthAloneVaries) {
  const auto steps = [](uint32_t seed, uint64_t dump) {
    std::mt19937 random(seed);
    MpiProgram program(2);
    for (int step = 0; step < 300; ++step) {
      const uint64_t size = (20 + random() % 400) * kUs;
      for (const uint32_t rank : {0, 1}) {
        program.SampledWork(rank, "solve", size);
        program.SampledWork(rank, "dump", dump * size);
      }
      program.Allreduce();
    }
    return program;
  };
  int64_t predicted = 0, rerun = 0;
  for (uint32_t seed = 0; seed < 12; ++seed) {
    predicted += Predicted(steps(seed, 2).Traces(), {{{"dump", "", 0}}});
    rerun += steps(seed, 0).Duration();
  }
  EXPECT_NEAR(predicted, rerun, 0.05 * rerun);
}

TEST(Advice, SavesAllOfAStragglersLineInStepsShorterThanASample) {
  for (const int every : {1, 4}) {
    const auto steps = [&](uint64_t refine) {
      MpiProgram program(2);
      for (int step = 0; step < 2000; ++step) {
        for (const uint32_t rank : {0, 1}) program.SampledWork(rank, "solve", 413 * kUs);
        if (step % every == 0) program.SampledWork(1, "refine", refine);
        program.Allreduce();
      }
      return program;
    };
    const MpiProgram late = steps(324 * kUs);
    const std::string first = Read(late.Traces(), "advice", "rule site saving_ns").rows;
    const std::string named = "straggler | refine (app.cu:1) | ";
    ASSERT_THAT(first, testing::StartsWith(named));
    const int64_t saving = late.Duration() - steps(0).Duration();
    EXPECT_NEAR(std::stoll(first.substr(named.size())), saving, 0.03 * saving);
  }
}

TEST(Advice, TakesCollectiveOutputForOutputAndNotForTurns) {
  MpiProgram program(2);
  for (uint32_t step = 0; step < 100; ++step) {
    for (const uint32_t rank : {0, 1})
      program.SampledWork(rank, "solve", (rank == step % 2 ? 15 : 10) * kMs);
    program.Meet("MPI_File_sync", 30 * kMs);
  }
  const std::string rules = Read(program.Traces(), "advice", "rule saving_ns").rows;
  // Without the call, the ranks would not wait for each other either.
  EXPECT_THAT(rules, testing::StartsWith("blocked | 3250000000\n"));
  EXPECT_THAT(rules, testing::Not(testing::HasSubstr("serialisation")));
}

CudaProgram RandomLaunches(uint32_t seed, uint64_t gemm, bool syncs) {
  std::mt19937 random(seed);
  CudaProgram program;
  for (int i = 0; i < 200; ++i) {
    const uint64_t host = random() % 300, kernel = 1 + random() % 100, choice = random() % 10;
    program.Work(host);
    choice < 5 ? program.Launch(1, kernel * gemm, "gemm") : program.Launch(2, kernel, "add");
    if (choice == 9) syncs ? program.Sync(3) : program.Work(5);
  }
  return program;
}

TEST(Whatif, EqualsARerunOfRandomLaunches) {
  for (uint32_t seed = 0; seed < 6; ++seed) {
    const std::vector recorded = {RandomLaunches(seed, 4, true).trace.Bytes()};
    // A queued kernel's latency is not in the trace, and is taken to be more than this program's.
    const auto is_near = [](int64_t time) {
      return testing::AllOf(testing::Gt(0.997 * time), testing::Lt(1.003 * time));
    };
    EXPECT_THAT(Predicted(recorded, {{{"gemm", "", 0.25}}}),
                is_near(RandomLaunches(seed, 1, true).Duration()));
    EXPECT_THAT(Predicted(recorded, {{{"gemm", "", 2}}}),
                is_near(RandomLaunches(seed, 8, true).Duration()));
    EXPECT_THAT(Predicted(recorded, {.no_sync = {"app.cu:3"}}),
                is_near(RandomLaunches(seed, 4, false).Duration()));
  }
}

TEST(Whatif, AThreadThatNoLongerWaitsNeedNotBeWoken) {
  const auto program = [](uint64_t kernel, uint64_t waking) {
    return Loop(20, [=](CudaProgram& p) {
      p.Launch(1, kernel).Work(600).Drain(2, "cudaDeviceSynchronize", Role::kWait, waking);
    });
  };
  const std::vector recorded = {program(1000, 200).trace.Bytes()};
  EXPECT_NEAR(Predicted(recorded, {{{"k", "", 0.1}}}), program(100, 1).Duration(), 20 * kUs);
  EXPECT_NEAR(Predicted(recorded, {{{"k", "", 0.8}}}), program(800, 200).Duration(), 20 * kUs);
}

TEST(Whatif, WithoutItsWaitsAProcessStillShutsDownAfterItsGpuWork) {
  const CudaProgram program = Loop(20, [](CudaProgram& p) {
                                p.Launch(1, 1000).Sync(2);
                              }).Call(3, "cudaHostUnregister", Role::kOther, 5000);
  EXPECT_NEAR(Predicted({program.trace.Bytes()}, {.no_sync = {"app.cu:2"}}), 25 * kMs, 100 * kUs);
}

MpiProgram Rotating(uint64_t late, uint64_t others, bool passes_token) {
  MpiProgram program(4);
  for (uint32_t step = 0; step < 8; ++step) {
    for (uint32_t rank = 0; rank < 4; ++rank) {
      program.Work(rank, "solve", rank == step % 4 ? late : others);
      if (passes_token && rank < 3) program.Message(rank, rank + 1);
    }
    program.Allreduce();
  }
  return program;
}

TEST(Whatif, BalanceSharesWorkOutButKeepsItsOrder) {
  for (const bool passes_token : {false, true}) {
    EXPECT_NEAR(Predicted(Rotating(9 * kMs, kMs, passes_token).Traces(), {.balance = true}),
                Rotating(3 * kMs, 3 * kMs, passes_token).Duration(), 100);
  }
}

TEST(Whatif, AnIdealNetworkLeavesTheWaiting) {
  const MpiProgram program = Rotating(9 * kMs, kMs, false);
  EXPECT_EQ(Predicted(program.Traces(), {.ideal_network = true}), kUs + 72 * kMs);
}

MpiProgram Chain(uint32_t ranks, bool is_ring = false) {
  MpiProgram program(ranks);
  for (uint32_t step = 0; step < 8; ++step) {
    for (uint32_t rank = 0; rank < ranks; ++rank) {
      program.Work(rank, "solve", 5 * kMs);
      if (rank + 1 < ranks || is_ring) program.Message(rank, (rank + 1) % ranks);
    }
    if (!is_ring) program.Allreduce();
  }
  return program;
}

TEST(Advice, TellsAChainOfRanksFromAnImbalance) {
  for (const uint32_t ranks : {2, 4}) {
    const MpiProgram chain = Chain(ranks);
    EXPECT_NEAR(Predicted(chain.Traces(), {.balance = true}), chain.Duration(), kUs);
    EXPECT_EQ(Read(chain.Traces(), "advice", "rule site saving_ns").rows,
              "serialisation | [in solve] | " + std::to_string((ranks - 1) * 40 * kMs) + "\n");
    EXPECT_EQ(Read(Chain(ranks, true).Traces(), "advice", "rule").rows, "serialisation\n");
  }
  EXPECT_EQ(Read(Rotating(9 * kMs, kMs, false).Traces(), "advice", "rule").rows, "imbalance\n");
}

TEST(Advice, WaitsForOneLockAreOneFindingThoughSomeShowNoHolder) {
  Label lock = Named("pthread_mutex_lock");
  lock.api = Api::kOsRuntime;
  TraceBuilder trace;
  const uint64_t stack = trace.StackOf({{.name = "add", .line = 7}});
  for (uint64_t turn = 1; turn <= 20; ++turn) {
    Fields fields{{Field::kStack, stack}, {Field::kDuration, 5 * kMs}};
    if (turn % 2 == 0) fields.emplace_back(Field(format::ThreadField::kInferredWaker), 101);
    trace.Thread(100).Sample(turn * 10 * kMs - 5 * kMs, 5 * kMs, {{"parse"}});
    trace.Add(Kind::kOsCall, turn * 10 * kMs, lock, fields);
    trace.Thread(101).Sample(turn * 10 * kMs, 10 * kMs, {{"hold"}});
  }
  EXPECT_EQ(Read(trace.Bytes(), "advice", "rule site cost_ns").rows,
            "lock-contention | add (app.cu:7) | 100000000\n");
}

// Short waits are placed together, and then lie across the ranges that were between them.
TEST(Whatif, FollowsAWaitThatRangesCut) {
  Label wait = Named("pthread_cond_wait");
  wait.api = Api::kOsRuntime;
  TraceBuilder trace;
  trace.Thread(100).Sample(kMs, kMs, {{"consume"}});
  for (uint64_t step = 1; step < 10; ++step)
    trace.Push(step * 10 * kMs, "step").Pop(step * 10 * kMs + kMs);
  trace.Add(Kind::kOsCall, 100 * kMs, wait,
            {{Field::kDuration, 99 * kMs}, {Field(format::ThreadField::kInferredWaker), 101}});
  trace.Sample(110 * kMs, 10 * kMs, {{"consume"}});
  trace.Thread(101).Sample(100 * kMs, 100 * kMs, {{"produce"}});
  EXPECT_NEAR(Predicted({trace.Bytes()}, {{{"produce", "", 0.5}}}), 60 * kMs, 2 * kMs);
}

// Only a thread that outlives another can have told it to stop, and then waited for its end.
TEST(Whatif, AHelperWaitsForAThreadThatOnceSlept) {
  using format::ThreadField;
  Label sleep = Named("nanosleep"), wait = Named("pthread_cond_wait"), join = Named("pthread_join");
  sleep.api = wait.api = join.api = Api::kOsRuntime;
  TraceBuilder trace;
  trace.Thread(100).Add(Kind::kThreadStart, 0, {}, {});
  for (uint64_t nap = 1; nap <= 3; ++nap)
    trace.Add(Kind::kOsCall, 2 * nap * kMs, sleep, {{Field::kDuration, kMs}});
  trace.Sample(250 * kMs, 244 * kMs, {{"load"}}).Sample(280 * kMs, 30 * kMs, {{"solve"}});
  trace.Add(Kind::kOsCall, 290 * kMs, join,
            {{Field::kDuration, 10 * kMs}, {Field(ThreadField::kWaker), 101}});
  trace.Sample(300 * kMs, 10 * kMs, {{"load"}});
  trace.Thread(101).Add(Kind::kThreadStart, 250 * kMs, {}, {{Field(ThreadField::kWaker), 100}});
  trace.Add(Kind::kOsCall, 280 * kMs, wait,
            {{Field::kDuration, 30 * kMs}, {Field(ThreadField::kWaker), 100}});
  trace.Sample(290 * kMs, 10 * kMs, {{"write"}}).Add(Kind::kThreadEnd, 290 * kMs, {}, {});
  EXPECT_NEAR(Predicted({trace.Bytes()}, {{{"solve", "", 0}}}), 270 * kMs, 2 * kMs);
}

TEST(Whatif, ALineIncludesWhatALibrarysThreadsDoWhileItWaits) {
  using format::ThreadField;
  Label wait = Named("pthread_cond_wait");
  wait.api = Api::kOsRuntime;
  TraceBuilder trace;
  const auto woken = [&](const char* function, uint32_t line, uint64_t time, uint64_t waker) {
    return Fields{{Field::kStack, trace.StackOf({{.name = function, .line = line}})},
                  {Field::kDuration, time},
                  {Field(ThreadField::kWaker), waker}};
  };
  for (uint64_t step = 0; step < 10; ++step) {
    const uint64_t start = step * 20'500 * kUs;
    trace.Thread(100).Sample(start + 500 * kUs, 500 * kUs, {{"prepare"}});
    trace.Add(Kind::kOsCall, start + 20'500 * kUs, wait,
              step < 5 ? woken("fit", 7, 20 * kMs, 101) : woken("test", 9, 20 * kMs, 101));
    trace.Thread(101).Add(Kind::kOsCall, start + 500 * kUs, wait,
                          {{Field::kDuration, 500 * kUs}, {Field(ThreadField::kWaker), 100}});
    trace.Sample(start + 20'500 * kUs, 20 * kMs, {});
  }
  EXPECT_NEAR(Predicted({trace.Bytes()}, {{{"app.cu:7", "", 0.5}}}), 155 * kMs, kMs);
}

// The thread polls ten times for its helper. After one try it is off the CPU for a moment, which is
// put down to an earlier short wait. After the last it may have to wait for the GIL.
TEST(Whatif, ALoopThatPollsOutlastsAHiccupAfterAnyTry) {
  using format::ThreadField;
  const auto call = [](const char* name, State state) {
    Label label = Named(name);
    label.api = Api::kOsRuntime;
    label.state = state;
    return label;
  };
  const auto slept = [](uint64_t stack, uint64_t time, uint64_t hiccup = 0) {
    return Fields{{Field::kStack, stack},
                  {Field::kDuration, time},
                  {Field(ThreadField::kOffCpu), time + hiccup},
                  {Field(ThreadField::kSwitches), hiccup == 0 ? 1 : 2}};
  };
  for (uint64_t unlucky = 1; unlucky <= 10; ++unlucky) {
    TraceBuilder trace;
    const uint64_t starts = trace.StackOf({{.name = "start", .line = 3}});
    const uint64_t polls = trace.StackOf({{.name = "poll", .line = 5}});
    Fields short_wait = slept(starts, 300 * kUs);
    short_wait.emplace_back(Field(ThreadField::kFolded), 700 * kUs);
    trace.Thread(100).Add(Kind::kThreadStart, 0, {}, {});
    trace.Add(Kind::kOsCall, kMs, call("sem_wait", State::kNone), short_wait);
    for (uint64_t turn = 1; turn <= 10; ++turn) {
      trace.Add(Kind::kOsCall, 2 * kMs + turn * 20 * kMs, call("nanosleep", State::kNone),
                slept(polls, 19'800 * kUs, turn == unlucky ? 60 * kUs : 0));
    }
    trace.Add(Kind::kOsCall, 204 * kMs, call("pthread_cond_timedwait", State::kGil),
              slept(polls, 2 * kMs));
    trace.Sample(254 * kMs, 50 * kMs, {{"consume"}});
    const uint64_t end = unlucky % 2 == 0 ? 195 * kMs : 203 * kMs;
    trace.Thread(101).Add(Kind::kThreadStart, kMs, {}, {{Field(ThreadField::kWaker), 100}});
    trace.Sample(end, end - kMs, {{"produce"}}).Add(Kind::kThreadEnd, end, {}, {});
    EXPECT_NEAR(Predicted({trace.Bytes()}, {{{"produce", "", 0}}}), 54 * kMs, 10 * kMs) << unlucky;
  }
}

// Each rank is held up by a line of its own, so that mending one gains nothing.
TEST(Advice, TakesTogetherLinesThatSaveNothingAlone) {
  std::vector<std::string> traces;
  for (uint32_t rank = 0; rank < 2; ++rank) {
    CudaProgram program = Loop(10, [&](CudaProgram& p) {
      p.Launch(1, 100).Call(2 + rank, "cudaHostRegister", Role::kOther, 1000);
    });
    program.trace.process.rank = static_cast<Rank>(rank);
    program.trace.process.pid = static_cast<Pid>(100 + rank);
    traces.push_back(program.trace.Bytes());
  }
  EXPECT_THAT(Read(traces, "advice", "whatif").rows, testing::HasSubstr("--ideal host\n"));
}

TEST(Steps, OfAnInnerLoopAreNotSaidToLoseTheWorkAroundThem) {
  MpiProgram program(2);
  for (int step = 0; step < 10; ++step) {
    for (const uint32_t rank : {0, 1}) program.SampledWork(rank, "tally", 5 * kMs);
    for (int bin = 0; bin < 100; ++bin) program.Allreduce();
  }
  const std::string summary = Convert(program.Traces())["summary.txt"];
  EXPECT_THAT(summary, testing::HasSubstr("probably an inner loop"));
  EXPECT_THAT(summary, testing::Not(testing::HasSubstr("slow steps lost")));
}

TEST(Path, FollowsWhicheverRankIsLate) {
  const Result path = Read(Rotating(9 * kMs, kMs, false).Traces(), "path", "kind name total_ns");
  EXPECT_THAT(path.rows,
              testing::StartsWith(
                  "host | solve | 72000000\nhost | MPI_Init | 999\ncomm | MPI_Allreduce | 80\n"));
}

TEST(Path, EndsWithWhatALauncherDoesAfterItsRanks) {
  MpiProgram program(2);
  program.Work(1, "solve", 5 * kMs);
  program.Allreduce();
  TraceBuilder launcher;
  launcher.process.pid = Pid{99};
  launcher.process.run_is_shared = true;
  launcher.Thread(99).Push(kMs, "merge").Pop(program.Duration() + 3 * kMs);
  std::vector<std::string> traces = program.Traces();
  traces.push_back(launcher.Bytes());
  EXPECT_THAT(Read(traces, "path", "name total_ns").rows,
              testing::StartsWith("solve | 5000000\nmerge | 3000000\n"));
  EXPECT_EQ(Predicted(traces, {.scales = {{"merge", "", 0.5}}}), program.Duration() + 1500 * kUs);
  EXPECT_EQ(Predicted(traces, {.scales = {{"solve", "", 0}}}), program.Duration() - 2 * kMs);
}

TEST(Path, CallsAWaitForAnUnreadRankWhatItIs) {
  MpiProgram program(3);
  program.Work(2, "solve", 5 * kMs);
  program.Message(2, 0);
  EXPECT_THAT(Read(std::vector{program.Traces()[0], program.Traces()[1]}, "path", "kind name").rows,
              testing::StartsWith("comm | [waiting for another rank]\n"));
}

TEST(Path, PassesBetweenTheHostAndTheGpu) {
  const CudaProgram program = Loop(10, [](CudaProgram& p) {
    p.Call(1, "cudaHostRegister", Role::kOther, 300).Launch(2, 1000, "long");
    p.Call(3, "cudaHostUnregister", Role::kOther, 200).Sync(4);
  });
  EXPECT_EQ(Read(program.trace.Bytes(), "path", "kind name site total_ns").rows,
            "kernel | long | f (app.cu:2) | 10000000\n"
            "host | cudaHostRegister | f (app.cu:1) | 3000000\n"
            "launch | cudaLaunchKernel | f (app.cu:2) | 100000\n"
            "host | cudaDeviceSynchronize | f (app.cu:4) | 50000\n");
}

TEST(Names, MatchWithOrWithoutTheirTrimmings) {
  for (const char* typed :
       {"gemm", "ns::gemm", "gemm<float>", "void ns::gemm<float>(int (*)(), int)"}) {
    EXPECT_TRUE(NameMatches("void ns::gemm<float>(int (*)(), int)", typed)) << typed;
  }
  EXPECT_TRUE(NameMatches("Loader.read (data.py:7)", "read"));
  EXPECT_FALSE(NameMatches("sgemm(int)", "gemm"));
  EXPECT_FALSE(NameMatches("f(ns::gemm)", "gemm"));
}

// In each step one of the ranks is late. That is far more legs than a pass holds in memory.
TEST(CriticalPath, OfALongRunGoesThroughEachLateRank) {
  constexpr uint32_t kRanks = 16, kSteps = 2000;
  MpiProgram program(kRanks);
  for (uint32_t step = 0; step < kSteps; ++step) {
    for (uint32_t rank = 0; rank < kRanks; ++rank) {
      const bool is_late = rank == step * step % 13;
      program.Work(rank, is_late ? "late" : "early", is_late ? 3 * kMs : kMs);
    }
    program.Allreduce();
  }
  const Facts::Ask ask = [](Facts& facts) { Dependencies::Of(facts); };
  const Job job = OpenJob(program.Traces(), Facts::PassesFor(ask));
  Notes notes;
  const auto facts = DeriveFacts(job, ask, notes);
  Dependencies& dependencies = Dependencies::Of(*facts);
  std::map<std::string_view, uint64_t> times;
  for (const PathRow& row : dependencies.Path().Rows()) {
    times[dependencies.TheGraph().Costs()[row.key.cost].range.View()] += row.time;
  }
  EXPECT_EQ(times["late"], kSteps * 3 * kMs);
  EXPECT_EQ(times["early"], 0);
}

}  // namespace
}  // namespace gpuprof::test
