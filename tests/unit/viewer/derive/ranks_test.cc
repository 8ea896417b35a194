// The `mpi`, `ranks` and `efficiency` reports, and the straggler rule.
#include <gmock/gmock.h>

#include <iterator>
#include <random>
#include <sstream>

#include "tests/unit/viewer/rank_program.h"
#include "tests/unit/viewer/times.h"

namespace gpuprof::test {
namespace {

using testing::HasSubstr;

constexpr char kWaits[] = "rank wait_ns caused_wait_ns";

Functions InApp(const std::string& function) { return {{function, "/src/app.c", 5}}; }
Part Started(TransferType type, std::optional<uint32_t> peer) {
  return {type, 1, peer, Kind::kTransferStart, false};
}
Part Ended(TransferType type, std::optional<uint32_t> peer, bool blocking = false) {
  return {type, 1, peer, Kind::kTransferEnd, blocking};
}

TEST(Waits, InACollectiveAreChargedToTheLastToArrive) {
  RankProgram job(3);
  job[0].Mpi(100, 520, "MPI_Allreduce", {Meeting(1)}).Mpi(900, 930, "MPI_Barrier", {Meeting(2)});
  job[1].Mpi(500, 525, "MPI_Allreduce", {Meeting(1)}).Mpi(890, 920, "MPI_Barrier", {Meeting(2)});
  job[2].Mpi(300, 530, "MPI_Allreduce", {Meeting(1)}).Mpi(600, 920, "MPI_Barrier", {Meeting(2)});
  EXPECT_EQ(job.Rows("mpi", "name count total_ns wait_ns transfer_ns bytes"),
            "MPI_Allreduce | 3 | 675 | 600 | 75 | 24\nMPI_Barrier | 3 | 380 | 310 | 70 | 24\n");
  EXPECT_EQ(job.Rows("ranks", kWaits), "1 | 10 | 600\n0 | 400 | 310\n2 | 500 | 0\n");
}

TEST(Waits, NeedNotIncludeARankThatCameAfterTheCallReturned) {
  RankProgram job(3);
  const Part from_rank_1{TransferType::kCollective, 1, 1};
  job[0].Mpi(100, 320, "MPI_Bcast", {from_rank_1});
  job[1].Mpi(300, 310, "MPI_Bcast", {from_rank_1});
  job[2].Mpi(900, 910, "MPI_Bcast", {from_rank_1});
  EXPECT_EQ(job.Rows("ranks", kWaits), "1 | 0 | 200\n0 | 200 | 0\n2 | 0 | 0\n");
}

TEST(Waits, ForANonBlockingCollectiveLieInTheCallThatCompletesIt) {
  RankProgram job(2);
  const Part start = Started(TransferType::kSynchronising, {}),
             end = Ended(TransferType::kSynchronising, {});
  job[0].Mpi(100, 110, "MPI_Iallreduce", {start}).Mpi(400, 720, "MPI_Wait", {end});
  job[1].Mpi(700, 710, "MPI_Iallreduce", {start}).Mpi(800, 810, "MPI_Wait", {end});
  EXPECT_EQ(job.Rows("mpi", "name wait_ns bytes"), "MPI_Wait | 300 | 0\nMPI_Iallreduce | 0 | 16\n");
}

TEST(Waits, ForSeveralMessagesGoToTheLatestSender) {
  RankProgram job(3);
  job[0].Mpi(10, 20, "MPI_Irecv", {Started(TransferType::kReceive, 1)});
  job[0].Mpi(20, 30, "MPI_Irecv", {Started(TransferType::kReceive, 2)});
  job[0].Mpi(100, 650, "MPI_Waitall",
             {Ended(TransferType::kReceive, 1), Ended(TransferType::kReceive, 2)});
  job[1].Mpi(300, 310, "MPI_Send", {{TransferType::kSend, 1, 0}});
  job[2].Mpi(600, 610, "MPI_Send", {{TransferType::kSend, 1, 0}});
  EXPECT_EQ(job.Rows("ranks", kWaits), "2 | 0 | 500\n0 | 500 | 0\n1 | 0 | 0\n");
}

TEST(Waits, ForALateReceiverCountOnlyIfTheSendLastedUntilThen) {
  for (const uint64_t send_end : {110, 520}) {
    RankProgram job(2);
    job[0].Mpi(100, send_end, "MPI_Send", {{TransferType::kSend, 1, 1}});
    job[1].Mpi(500, 530, "MPI_Recv",
               {{TransferType::kReceive, 1, 0}, Ended(TransferType::kReceive, 0, true)});
    EXPECT_EQ(job.Rows("ranks", kWaits),
              send_end == 110 ? "0 | 0 | 0\n1 | 0 | 0\n" : "1 | 0 | 400\n0 | 400 | 0\n");
  }
}

TEST(Waits, AreMatchedByNumberWhereTracesBeginAtDifferentCollectives) {
  RankProgram job(3);
  job[0].Mpi(100, 200, "MPI_Barrier", {Meeting(31)}).Mpi(300, 510, "MPI_Barrier", {Meeting(32)});
  job[1].Mpi(500, 510, "MPI_Barrier", {Meeting(32)});
  job[2].Mpi(450, 510, "MPI_Barrier", {Meeting(32)});
  const Result result = Read(job.Traces(), "ranks", kWaits);
  EXPECT_EQ(result.rows, "1 | 0 | 250\n0 | 200 | 0\n2 | 50 | 0\n");
  EXPECT_THAT(result.notes, HasSubstr("1 of 2 collectives are not in the traces of all"));
}

TEST(Waits, ThatNeverEndOrLackTheirOtherSideAreNeitherTransferNorAStragglers) {
  RankProgram job(3);
  job[0].Mpi(100, 0, "MPI_Barrier", {Meeting(1)}).Sample(900 * kMs, kMs, InApp("f"));
  job[1].Mpi(30 * kMs + 100, 0, "MPI_Barrier", {Meeting(1)}).Sample(900 * kMs, kMs, InApp("f"));
  job[2].Mpi(100, 700, "MPI_Recv", {Ended(TransferType::kReceive, 5, true)});
  EXPECT_EQ(job.Rows("mpi", "name wait_ns transfer_ns unexplained_ns"),
            "MPI_Barrier | 30000000 | 0 | 1739999800\nMPI_Recv | 0 | 0 | 600\n");
  EXPECT_EQ(job.Rows("advice", "rule"), "");
}

// Rank 1 has posted its receive, and comes back to MPI after 100 ms.
TEST(Waits, ForARankThatIsAwayFromMpiCountIfTheCallEndsSoonAfterItsReturn) {
  for (const uint64_t end : {101, 300}) {
    RankProgram job(2);
    job[0].Mpi(10 * kMs, end * kMs, "MPI_Send", {{TransferType::kSend, 1, 1}});
    job[1].Mpi(100, 200, "MPI_Irecv", {Started(TransferType::kReceive, 0)});
    job[1].Mpi(100 * kMs, end * kMs, "MPI_Wait", {Ended(TransferType::kReceive, 0)});
    EXPECT_EQ(job.Rows("ranks", kWaits),
              end == 101 ? "1 | 0 | 90000000\n0 | 90000000 | 0\n" : "0 | 0 | 0\n1 | 0 | 0\n");
  }
}

TEST(Waits, InANonBlockingCollectiveIncludeAMemberThatIsAwayFromMpi) {
  RankProgram job(2);
  for (const uint32_t rank : {0, 1}) {
    job[rank].Mpi(100, 200, "MPI_Ibarrier", {Started(TransferType::kSynchronising, {})});
    job[rank].Mpi((10 + 40 * rank) * kMs, 51 * kMs, "MPI_Wait",
                  {Ended(TransferType::kSynchronising, {})});
  }
  EXPECT_EQ(job.Rows("ranks", kWaits), "1 | 0 | 40000000\n0 | 40000000 | 0\n");
}

TEST(Waits, InAScanAreForTheLastRankThatCameBeforeItReturned) {
  RankProgram job(3);
  const Part scan{TransferType::kCollective, 1};
  job[0].Mpi(20 * kMs, 21 * kMs, "MPI_Scan", {scan});
  job[1].Mpi(5 * kMs, 21 * kMs, "MPI_Scan", {scan});
  job[2].Mpi(90 * kMs, 91 * kMs, "MPI_Scan", {scan});
  EXPECT_EQ(job.Rows("ranks", kWaits), "0 | 0 | 15000000\n1 | 15000000 | 0\n2 | 0 | 0\n");
}

Part LockOn(uint32_t target, TransferType type, Kind kind = Kind::kTransferStart) {
  return {type, 0, target, kind, false, 0, 0, 7};
}
Part Unlock(uint32_t target) {
  return LockOn(target, TransferType::kSharedLock, Kind::kTransferEnd);
}

TEST(Waits, ForALockGoToTheHolderOfOneThatConflicts) {
  using enum TransferType;
  for (const auto& [held, target, waits] :
       {std::tuple(kExclusiveLock, 2, true), {kSharedLock, 2, false}, {kExclusiveLock, 1, false}}) {
    // MPI takes the lock at once, or only as it is given up.
    for (const uint64_t got_at : {51, 11}) {
      RankProgram job(3);
      job[0].Mpi(10 * kMs, got_at * kMs, "MPI_Win_lock", {LockOn(2, kSharedLock)});
      job[0].Mpi(got_at * kMs, 52 * kMs, "MPI_Win_unlock", {Unlock(2)});
      job[1].Mpi(kMs, 2 * kMs, "MPI_Win_lock", {LockOn(target, held)});
      job[1].Mpi(50 * kMs, 51 * kMs, "MPI_Win_unlock", {Unlock(target)});
      EXPECT_THAT(job.Rows("ranks", "rank caused_wait_ns"),
                  testing::StartsWith(!waits         ? "0 | 0\n"
                                      : got_at == 51 ? "1 | 40000000\n"
                                                     : "1 | 39000000\n"));
    }
  }
}

TEST(Waits, OfAOneSidedCallIncludeItsTargetsAbsence) {
  for (const bool locks_all : {false, true}) {
    RankProgram job(2);
    Part lock = LockOn(1, TransferType::kSharedLock);
    if (locks_all) lock.peer.reset();
    job[0].Mpi(10 * kMs, 51 * kMs, locks_all ? "MPI_Win_lock_all" : "MPI_Win_lock", {lock});
    job[1].Mpi(100, 200, "MPI_Win_create", {{TransferType::kCollective, 1}});
    job[1].Mpi(50 * kMs, 60 * kMs, "MPI_Comm_free", {});
    EXPECT_EQ(job.Rows("ranks", kWaits), "1 | 0 | 40000000\n0 | 40000000 | 0\n");
  }
}

TEST(Waits, MoveToTheRowOfTheAwaitedPeerWhereACallHasSeveral) {
  RankProgram job(3);
  job[0].Mpi(100, 650, "MPI_Waitall",
             {Ended(TransferType::kReceive, 1), Ended(TransferType::kReceive, 2)});
  job[1].Mpi(300, 310, "MPI_Send", {{TransferType::kSend, 1, 0}});
  job[2].Mpi(600, 610, "MPI_Send", {{TransferType::kSend, 1, 0}});
  EXPECT_EQ(Read(job.Traces(), "mpi", "name peer count transfers bytes total_ns wait_ns",
                 {.rows = {.by_peer = true}})
                .rows,
            "MPI_Waitall | 2 | 0 | 1 | 8 | 500 | 500\nMPI_Waitall | - | 1 | 0 | 0 | 50 | 0\n"
            "MPI_Send | 0 | 2 | 2 | 16 | 20 | 0\nMPI_Waitall | 1 | 0 | 1 | 8 | 0 | 0\n");
}

TEST(StartUp, IsNeitherTransferNorCommunication) {
  RankProgram job(2);
  for (const uint32_t rank : {0, 1}) {
    job[rank].Mpi(100, 400, "MPI_Init", {});
    job[rank].Mpi(500 + 200 * rank, 800, "MPI_Finalize", {{TransferType::kCollective, 1}});
  }
  EXPECT_EQ(job.Rows("mpi", "name wait_ns transfer_ns startup_ns"),
            "MPI_Init | 0 | 0 | 600\nMPI_Finalize | 200 | 0 | 200\n");
  EXPECT_EQ(job.Rows("ranks", "rank comm_ns"), "1 | 0\n0 | 200\n");
}

// For 80 ms a thread polls for a message that another thread expected, and is sent after 60.
TEST(Polls, AreWaitingUnlessTheThreadWorksBetweenThem) {
  for (const uint64_t count : {1'000'000, 80}) {
    RankProgram job(2);
    Label test = Named("MPI_Test");
    test.api = Api::kMpi;
    job[0].Mpi(100, 200, "MPI_Irecv", {Started(TransferType::kReceive, 1)}).Thread(2);
    job[0].Add(Kind::kPolls, 90 * kMs, test,
               {{Field::kDuration, 80 * kMs}, {Field::kCount, count}, {Field::kPayload, 20 * kMs}});
    job[0].Mpi(90 * kMs, 91 * kMs, "MPI_Test", {Ended(TransferType::kReceive, 1)});
    job[1].Mpi(70 * kMs, 71 * kMs, "MPI_Send", {{TransferType::kSend, 1, 0}});
    EXPECT_THAT(
        job.Rows("mpi", "name total_ns wait_ns between_polls_ns unexplained_ns"),
        testing::StartsWith(count == 80 ? "MPI_Test | 21000000 | 0 | 0 | 20000000\n"
                                        : "MPI_Test | 66000000 | 60000000 | 45000000 | 5000000\n"));
    EXPECT_THAT(job.Rows("ranks", kWaits),
                testing::StartsWith(count == 80 ? "0 | 0 | 0\n" : "1 | 0 | 60000000\n"));
  }
}

TEST(Polls, ExplainIdleTimeThatNothingElseDoes) {
  Label test = Named("MPI_Test");
  test.api = Api::kMpi;
  TraceBuilder trace;
  trace.Add(Kind::kPolls, 9 * kMs, test,
            {{Field::kDuration, 8 * kMs},
             {Field::kCount, 9},
             {Field::kStack, trace.StackOf(InApp("polls"))}});
  trace.Launch(9 * kMs, 9 * kMs, 2).Kernel(0, kMs, "k", 1).Kernel(9 * kMs, 10 * kMs, "k", 2);
  EXPECT_EQ(Read(trace.Bytes(), "idle", "call site idle_ns").rows,
            "MPI_Test | polls (app.c:5) | 8000000\n");
}

TEST(Polls, CountInFullWithExactExtremes) {
  Label test = Named("MPI_Test");
  test.api = Api::kMpi;
  TraceBuilder trace;
  trace.Add(Kind::kPolls, 9 * kMs, test,
            {{Field::kDuration, 8 * kMs},
             {Field::kPayload, 1'500'007},
             {Field::kCount, 30'000},
             {Field::kShortest, 20},
             {Field::kLongest, 9000}});
  trace.Mpi(10 * kMs, 10 * kMs + 100, "MPI_Test", {});
  EXPECT_EQ(Read(trace.Bytes(), "mpi", "count folded total_ns min_ns max_ns").rows,
            "30001 | 30000 | 1500107 | 20 | 9000\n");
}

// In each step all ranks compute for 6 ms and then pack for 1, but `slow` packs for 4 more.
RankProgram Steps(std::optional<uint32_t> slow(uint64_t step)) {
  RankProgram job(4);
  for (uint32_t rank = 0; rank < 4; ++rank) {
    job[rank].Mpi(1, 2, "MPI_Init", {});
    for (uint64_t step = 0; step < 8; ++step) {
      const uint64_t start = 2 + step * 12 * kMs, work = slow(step) == rank ? 11 : 7;
      for (uint64_t i = 1; i <= work; ++i) {
        job[rank].Sample(start + i * kMs, kMs, InApp(i <= 6 ? "compute" : "pack"));
      }
      job[rank].Mpi(start + work * kMs, start + 12 * kMs, "MPI_Barrier", {Meeting(step + 1)});
    }
  }
  return job;
}

TEST(Straggler, IsNamedWithWhereItSpentMoreThanTheOthersRatherThanMost) {
  const RankProgram job = Steps([](uint64_t) { return std::optional<uint32_t>(2); });
  EXPECT_THAT(job.Rows("ranks", "rank caused_wait_ns extra_ns site"),
              testing::StartsWith("2 | 96000000 | 32000000 | pack (app.c:5)\n0 | 0 | - | -\n"));
  EXPECT_THAT(job.Rows("advice", "rule site saving_ns"),
              testing::StartsWith("straggler | pack (app.c:5) | 32000000\n"));
  EXPECT_THAT(job.Rows("advice", "message"), HasSubstr("waited 96.0 ms in all for rank 2 on host"));
}

// Two ranks do the same work, in three functions, and take turns at being a little late. At 100 Hz
// the samples of one function then differ between them by more than the floor.
TEST(Straggler, IsNotMadeUpOfTheChanceOfSamples) {
  int findings = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random(seed);
    RankProgram job(2);
    for (uint32_t rank = 0; rank < 2; ++rank) {
      job[rank].Mpi(1, 2, "MPI_Init", {});
      for (uint64_t step = 0; step < 30; ++step) {
        const uint64_t start = 2 + step * 44 * kMs, work = (step % 2 == rank ? 44 : 40) * kMs - 9;
        for (uint64_t i = 1; i <= 4; ++i) {
          job[rank].Sample(start + i * work / 4, work / 4,
                           InApp(std::array{"compute", "pack", "relax"}[random() % 3]));
        }
        job[rank].Mpi(start + work, start + 44 * kMs, "MPI_Barrier", {Meeting(step + 1)});
      }
    }
    findings += job.Rows("advice", "rule").find("straggler") != std::string::npos ? 1 : 0;
  }
  EXPECT_EQ(findings, 0);
}

// Of two ranks, sharing gains half of the difference: 2.5% or 5% of the run.
TEST(Straggler, NeedsARemedyThatIsWorthIt) {
  const auto advice = [](uint64_t difference_ms, const char* late_host) {
    RankProgram job(2);
    job[1].process.host = late_host;
    for (uint32_t rank = 0; rank < 2; ++rank) {
      job[rank].Mpi(1, 2, "MPI_Init", {});
      for (uint64_t step = 0; step < 8; ++step) {
        const uint64_t start = 2 + step * (100 * kMs + 9);
        const uint64_t work = rank == 1 ? 100 : 100 - difference_ms;
        for (uint64_t i = 1; i <= work; ++i)
          job[rank].Sample(start + i * kMs, kMs, InApp("compute"));
        job[rank].Mpi(start + work * kMs, start + 100 * kMs + 9, "MPI_Barrier",
                      {Meeting(step + 1)});
      }
    }
    return job.Rows("advice", "message");
  };
  EXPECT_EQ(advice(5, "host"), "");
  EXPECT_THAT(
      advice(10, "host"),
      HasSubstr("its core is slower. Sharing all work evenly (--balance) would save 40.0 ms"));
  EXPECT_THAT(advice(5, "other"), HasSubstr("whether its node is slower"));
}

TEST(Straggler, GetsTheRemedyForTheStateInWhichItDiffers) {
  for (const auto& [state, words] :
       {std::pair(format::State::kKernel, "page faults"), {format::State::kGc, "gc.disable"}}) {
    RankProgram job(2);
    for (uint32_t rank = 0; rank < 2; ++rank) {
      job[rank].Mpi(1, 2, "MPI_Init", {});
      for (uint64_t step = 0; step < 8; ++step) {
        const uint64_t start = 2 + step * (100 * kMs + 9), work = rank == 1 ? 100 : 70;
        for (uint64_t i = 1; i <= work; ++i) {
          job[rank].Add(
              Kind::kSample, start + i * kMs, i > 70 ? Label{.state = state} : Label(),
              {{Field::kStack, job[rank].StackOf(InApp("compute"))}, {Field::kDuration, kMs}});
        }
        job[rank].Mpi(start + work * kMs, start + 100 * kMs + 9, "MPI_Barrier",
                      {Meeting(step + 1)});
      }
    }
    EXPECT_THAT(job.Rows("advice", "message"), HasSubstr(words));
  }
}

TEST(Straggler, IsNotCalledOutWhereRanksTakeTurnsAtBeingLate) {
  const RankProgram job = Steps([](uint64_t step) { return std::optional<uint32_t>(step % 4); });
  EXPECT_THAT(job.Rows("advice", "rule site saving_ns"),
              testing::StartsWith("imbalance | pack (app.c:5) | 24000000\n"));
}

TEST(ExposedCommunication, GetsTheRemedyOfItsCall) {
  for (const auto& [call, words] : {std::pair("MPI_Allreduce", "without blocking"),
                                    {"MPI_Waitall", "before this wait"},
                                    {"MPI_Comm_split", "once, and keep it"},
                                    {"gloo:all_gather", "reshard_after_forward"}}) {
    RankProgram job(2);
    for (const int rank : {0, 1}) {
      job[rank].Mpi(1, 2, "MPI_Init", {});
      for (uint64_t i = 1; i <= 8; ++i)
        job[rank].Mpi(2 * i * kMs, (2 * i + 1) * kMs, call, {Meeting(i)});
    }
    EXPECT_THAT(job.Rows("advice", "message"), HasSubstr(words));
  }
}

TEST(ExtraTime, IsNetOfTheOthersOwnDelaysInThatPlace) {
  const RankProgram job =
      Steps([](uint64_t step) { return std::optional<uint32_t>(step < 5 ? 2 : step % 4 / 2 * 3); });
  // Rank 2 is late five times, and each of the other three once on average.
  EXPECT_THAT(job.Rows("ranks", "rank extra_ns site"),
              testing::StartsWith("2 | 16000000 | pack (app.c:5)\n"));
}

// Both ranks work for 10 ms, and then rank 1 for 1 ms in each of `more`.
RankProgram WithMoreWorkIn(const std::vector<Function>& more, bool sends_first) {
  RankProgram job(2);
  for (uint32_t rank = 0; rank < 2; ++rank) {
    uint64_t now = 2;
    job[rank].Mpi(1, now, "MPI_Init", {});
    for (int i = 0; i < 10; ++i) job[rank].Sample(now += kMs, kMs, InApp("compute"));
    for (const Function& place : rank == 1 ? more : std::vector<Function>()) {
      job[rank].Sample(now += kMs, kMs, {place});
    }
    if (sends_first) job[rank].Mpi(now, now, "MPI_Reduce", {{TransferType::kCollective, 1, 1}});
    job[rank].Mpi(now, (11 + more.size()) * kMs, "MPI_Barrier", {Meeting(2)});
  }
  return job;
}

TEST(ExtraTime, EndsAtALineAlsoWhereItIsSpreadOrLiesBeforeAnEarlierCall) {
  std::vector<Function> lines, functions;
  for (const uint32_t line : {1, 2, 3, 4, 4, 5, 6, 7, 8, 9}) {
    lines.push_back({"solve", "/src/app.c", line});
    functions.push_back({"f" + std::to_string(line), "/src/app.c", line});
  }
  for (const bool sends_first : {false, true}) {
    EXPECT_EQ(WithMoreWorkIn(lines, sends_first).Rows("ranks", "rank extra_ns site"),
              "1 | 10000000 | solve (app.c:4)\n0 | - | -\n");
    EXPECT_EQ(WithMoreWorkIn(functions, sends_first).Rows("ranks", "rank extra_ns site"),
              "1 | 2000000 | f4 (app.c:4)\n0 | - | -\n");
  }
}

constexpr char kEfficiency[] =
    "elapsed_ns useful_mean_ns useful_max_ns load_balance communication_efficiency "
    "parallel_efficiency";

TEST(Efficiency, LeavesOutStartUpAndShutdown) {
  RankProgram job(2);
  job[0].Mpi(50, 1000, "MPI_Init", {}).Mpi(1400, 2000, "MPI_Barrier", {Meeting(1)});
  job[1].Mpi(700, 1000, "MPI_Init", {}).Mpi(1800, 2000, "MPI_Barrier", {Meeting(1)});
  for (const int rank : {0, 1}) job[rank].Mpi(2000, 9000, "MPI_Finalize", {});
  EXPECT_EQ(job.Rows("efficiency", kEfficiency), "1000 | 600 | 800 | 0.75 | 0.8 | 0.6\n");
  EXPECT_EQ(job.Rows("ranks", "rank useful_ns"), "1 | 800\n0 | 400\n");
  const Query part{.window = {RunTime{1300}, RunTime{1925}}};
  EXPECT_EQ(Read(job.Traces(), "efficiency", kEfficiency, part).rows,
            "625 | 300 | 500 | 0.6 | 0.8 | 0.48\n");
}

TEST(Efficiency, OfRanksWithNcclIsThatOfTheirGpus) {
  RankProgram job(2);
  for (const int rank : {0, 1}) {
    job[rank].Kernel(10, 1000, "ncclDevKernel_AllReduce", 1, 8);
    job[rank].Kernel(1000, 1400, "gemm", 2).Kernel(1200, 1400 + 400 * rank, "gemm", 3, 9);
    job[rank].Kernel(1300, 2000, "ncclDevKernel_AllReduce", 4, 8);
  }
  EXPECT_EQ(job.Rows("efficiency", kEfficiency), "1000 | 600 | 800 | 0.75 | 0.8 | 0.6\n");
}

// Ranks 0 to 4 are a chain that passes a message along, and then all eight meet.
TEST(Straggler, IsFoundBehindTheRanksThatItMadeLate) {
  for (const uint64_t own_delay_of_rank_4 : {0, 10}) {
    RankProgram job(8);
    const uint64_t end = (12 + own_delay_of_rank_4) * kMs;
    for (uint32_t rank = 0; rank < 8; ++rank) {
      job[rank].Mpi(1, 2, "MPI_Init", {});
      uint64_t now = kMs;
      if (rank >= 1 && rank <= 4) {
        job[rank].Mpi(now, 11 * kMs + rank, "MPI_Recv",
                      {Ended(TransferType::kReceive, rank - 1, true)});
      }
      if (rank <= 4) now = 11 * kMs + rank;
      if (rank <= 3) job[rank].Mpi(now, now + 1, "MPI_Send", {{TransferType::kSend, 1, rank + 1}});
      if (rank == 4) now += own_delay_of_rank_4 * kMs;
      job[rank].Mpi(now + 1, end, "MPI_Barrier", {Meeting(1)});
    }
    std::istringstream rows(job.Rows("ranks", "rank root_wait_ns"));
    std::map<uint32_t, uint64_t> milliseconds;
    uint64_t rank = 0, time = 0;
    for (char bar = 0; rows >> rank >> bar >> time;) milliseconds[rank] = (time + kMs / 2) / kMs;
    // The chain waits 4 times 10 ms and the other three 10 each, and then all seven for rank 4.
    // The split between two causes is an estimate, and their sum is not.
    EXPECT_NEAR(milliseconds[0], 70, own_delay_of_rank_4);
    EXPECT_EQ(milliseconds[0] + milliseconds[4], 70 + 7 * own_delay_of_rank_4);
  }
}

// Each step, a ring of eight trades halos. Rank 4 takes 10 ms longer, and sets the pace for all.
std::vector<std::string> Ring() {
  constexpr uint32_t kRanks = 8;
  RankProgram job(kRanks);
  std::vector<uint64_t> now(kRanks, 10);
  for (uint32_t rank = 0; rank < kRanks; ++rank) job[rank].Mpi(1, 10, "MPI_Barrier", {Meeting(1)});
  for (uint64_t step = 1; step <= 40; ++step) {
    std::vector<uint64_t> ready = now;
    for (uint32_t rank = 0; rank < kRanks; ++rank) ready[rank] += (rank == 4 ? 11 : 1) * kMs + rank;
    for (uint32_t rank = 0; rank < kRanks; ++rank) {
      const uint32_t left = (rank + kRanks - 1) % kRanks, right = (rank + 1) % kRanks;
      now[rank] = std::max({ready[left], ready[rank], ready[right]}) + 100;
      std::vector<Part> received;
      for (const uint32_t peer : {left, right}) {
        job[rank].Mpi(ready[rank], ready[rank], "MPI_Isend",
                      {{TransferType::kSend, step, peer, Kind::kTransferStart, false}});
        received.push_back({TransferType::kReceive, step, peer, Kind::kTransferEnd, false});
      }
      job[rank].Mpi(ready[rank], now[rank], "MPI_Waitall", received);
    }
  }
  for (uint32_t rank = 0; rank < kRanks; ++rank) {
    job[rank].Mpi(now[rank] + rank, std::ranges::max(now) + kUs, "MPI_Finalize", {Meeting(2)});
  }
  return job.Traces();
}

TEST(Straggler, InARingIsTheOnlyOneBlamedEvenIfItHasNoTrace) {
  std::vector<std::string> traces = Ring();
  EXPECT_THAT(Read(traces, "advice", "message").rows,
              testing::MatchesRegex("[^\n]* for rank 4 on host[^\n]*\n"));
  traces.erase(traces.begin() + 4);
  EXPECT_THAT(Read(traces, "advice", "message").rows,
              testing::MatchesRegex("[^\n]* with rank 4, [^\n]*does not exist[^\n]*\n"));
}

}  // namespace
}  // namespace gpuprof::test
