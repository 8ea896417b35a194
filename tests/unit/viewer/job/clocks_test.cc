// The alignment of the clocks of several hosts.
#include <gmock/gmock.h>

#include <iterator>
#include <random>
#include <sstream>

#include "tests/unit/viewer/rank_program.h"
#include "tests/unit/viewer/times.h"

namespace gpuprof::test {
namespace {

using testing::HasSubstr;

// A host's reading of the true time.
struct Clock {
  double offset, drift, later_drift;

  uint64_t operator()(uint64_t time) const {
    const double later = std::max(0.0, time - 30.0 * kSecond);
    return std::llround(100.0 * kSecond + offset + time * (1 + drift) + later * later_drift);
  }
};

struct Alignment {
  uint64_t worst_miss = 0, bound = 0;
};

// A rank on each host. They leave each barrier within 8 us of the last arrival.
Alignment Align(const std::vector<Clock>& clocks, uint64_t barriers, uint64_t period,
                uint64_t lateness_of_rank_1) {
  std::mt19937 random(6);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  RankProgram job(clocks.size());
  const uint64_t end = (barriers + 10) * period;
  std::vector<std::string> files;
  for (uint32_t rank = 0; rank < clocks.size(); ++rank) {
    const Clock& clock = clocks[rank];
    job[rank].process.boot_id = "boot " + std::to_string(rank);
    job[rank].process.started_at = static_cast<HostTime>(clock(0));
    for (uint64_t i = 1; i <= barriers; ++i) {
      const uint64_t all_here = (i + 5) * period;
      const uint64_t early = random() % (20 * kUs) + (rank == 1 ? 0 : lateness_of_rank_1);
      job[rank].Mpi(clock(all_here - early), clock(all_here + 2 * kUs + random() % (6 * kUs)),
                    "MPI_Barrier", {Meeting(i)});
    }
    files.push_back(job[rank].Bytes(clock(end)));
  }
  const Job aligned = OpenJob(files, {.clocks = true});
  const Run& run = aligned.run;
  EXPECT_THAT(aligned.notes.Lines(), testing::IsEmpty());

  Alignment result;
  for (uint32_t rank = 1; rank < clocks.size(); ++rank) {
    const auto common = [&](uint32_t of, uint64_t time) {
      const TraceClock& clock = run.traces[of].clock;
      return clock.ToCommon(clock.ToRun(HostTime{clocks[of](time)}));
    };
    for (uint64_t time = 0; time <= end; time += end / 100) {
      const uint64_t miss = std::abs(common(rank, time) - common(0, time));
      EXPECT_LE(miss, run.traces[rank].clock.fit->error) << "rank " << rank << " at " << time;
      result.worst_miss = std::max(result.worst_miss, miss);
    }
    result.bound = std::max(result.bound, run.traces[rank].clock.fit->error);
  }
  return result;
}

TEST(Clocks, ThatAreSecondsApartAndDriftAreAlignedWithinTheBound) {
  EXPECT_LT(Align({{0, 0}, {7e9, 100e-6}, {-3e9, -100e-6}}, 500, 2 * kMs, 0).bound, 20 * kUs);
}

TEST(Clocks, FollowAChangeOfRateInALongRun) {
  EXPECT_LT(Align({{0, 0}, {7e9, 100e-6, -5e-6}}, 5000, 20 * kMs, 0).bound, 100 * kUs);
}

TEST(Clocks, AreNotPulledByARankThatIsAlwaysLate) {
  const Alignment alignment = Align({{0, 0}, {2e9, 100e-6}}, 200, 20 * kMs, 10 * kMs);
  EXPECT_LT(alignment.worst_miss, 20 * kUs);
  EXPECT_GT(alignment.bound, 10 * kMs);
}

TEST(Clocks, HaveAnHonestBoundAfterASingleCollective) {
  EXPECT_GT(Align({{0, 0}, {2e9, 400e-6}}, 1, kSecond, 0).worst_miss, kMs);
}

TEST(Clocks, PutTheQueuesOfAllHostsOnOneClock) {
  const Clock clocks[] = {{0, 0}, {7e9, 400e-6}};
  constexpr uint64_t kLaunchTime = 20 * kMs + 500 * kUs;
  RankProgram job(2);
  std::vector<std::string> files;
  for (const uint32_t rank : {0, 1}) {
    const Clock& clock = clocks[rank];
    job[rank].process.boot_id = "boot " + std::to_string(rank);
    job[rank].process.started_at = static_cast<HostTime>(clock(0));
    for (uint64_t i = 1; i <= 1000; ++i) {
      job[rank].Mpi(clock(i * kMs), clock(i * kMs + 2 * kUs), "MPI_Barrier", {Meeting(i)});
      if (i != kLaunchTime / kMs) continue;
      job[rank].Launch(clock(kLaunchTime), clock(kLaunchTime + kUs), 1);
    }
    job[rank].Kernel(clock(kLaunchTime + 9 * kUs), clock(kLaunchTime + 20 * kUs), "k", 1);
    files.push_back(job[rank].Bytes(clock(kSecond + kMs)));
  }
  // Both launch at the same true time. The drift alone would put them 190 us apart.
  std::istringstream rows(Read(files, "queue", "time_ns").rows);
  const std::vector<int64_t> times(std::istream_iterator<int64_t>(rows), {});
  ASSERT_EQ(times.size(), 4);
  EXPECT_LT(times[3] - times[0], 15 * kUs);
}

// A job with a rank on each host, written in true times.
class SkewedJob {
 public:
  explicit SkewedJob(std::vector<Clock> clocks) : clocks_(std::move(clocks)), job_(clocks_.size()) {
    for (uint32_t rank = 0; rank < clocks_.size(); ++rank) {
      job_[rank].process.boot_id = "boot " + std::to_string(rank);
      job_[rank].process.started_at = static_cast<HostTime>(clocks_[rank](0));
    }
  }

  void Call(uint32_t rank, uint64_t start, uint64_t end, const std::string& name,
            const std::vector<Part>& parts) {
    job_[rank].Mpi(clocks_[rank](start), clocks_[rank](end), name, parts);
    end_ = std::max(end_, end);
  }
  // Returns when the receive ends.
  uint64_t Message(uint64_t number, uint32_t from, uint64_t sent, uint32_t to, uint64_t posted) {
    const uint64_t end = std::max(sent + kLatency, posted + kUs);
    Call(from, sent, sent + kUs, "MPI_Send", {{TransferType::kSend, number, to}});
    Call(to, posted, end, "MPI_Recv", {{TransferType::kReceive, number, from, Kind::kTransferEnd}});
    return end;
  }

  std::vector<std::string> Traces() {
    std::vector<std::string> files;
    files.reserve(clocks_.size());
    for (uint32_t rank = 0; rank < clocks_.size(); ++rank) {
      files.push_back(job_[rank].Bytes(clocks_[rank](end_)));
    }
    return files;
  }

  // The worst miss of any aligned clock, each of which must keep to its bound.
  uint64_t WorstMiss() {
    const Job aligned = OpenJob(Traces(), {.clocks = true});
    const auto common = [&](uint32_t of, uint64_t time) {
      const TraceClock& clock = aligned.run.traces[of].clock;
      return clock.ToCommon(clock.ToRun(HostTime{clocks_[of](time)}));
    };
    uint64_t worst = 0;
    for (uint32_t rank = 1; rank < clocks_.size(); ++rank) {
      for (uint64_t time = 0; time <= end_; time += end_ / 50) {
        const uint64_t miss = std::abs(common(rank, time) - common(0, time));
        EXPECT_LE(miss, aligned.run.traces[rank].clock.fit->error) << rank << " at " << time;
        worst = std::max(worst, miss);
      }
    }
    return worst;
  }

  static constexpr uint64_t kLatency = 5 * kUs;

 private:
  std::vector<Clock> clocks_;
  RankProgram job_;
  uint64_t end_ = 0;
};

const std::vector<Clock> kFiveHosts{
    {0, 0}, {7e9, 100e-6}, {-3e9, -100e-6}, {3600e9, 40e-6}, {-20e6, -300e-6}};

// Each rank trades messages with its two neighbours, and `slow` always takes 10 ms longer.
SkewedJob SkewedRing(uint32_t slow) {
  const uint32_t ranks = kFiveHosts.size();
  SkewedJob job(kFiveHosts);
  std::vector<uint64_t> now(ranks, kMs);
  for (uint64_t step = 1; step <= 200; ++step) {
    std::vector<uint64_t> ready = now;
    for (uint32_t rank = 0; rank < ranks; ++rank) ready[rank] += (rank == slow ? 11 : 1) * kMs;
    for (uint32_t rank = 0; rank < ranks; ++rank) {
      std::vector<Part> received;
      now[rank] = ready[rank] + kUs;
      for (const uint32_t peer : {(rank + ranks - 1) % ranks, (rank + 1) % ranks}) {
        job.Call(rank, ready[rank], ready[rank], "MPI_Isend",
                 {{TransferType::kSend, step, peer, Kind::kTransferStart, false}});
        received.push_back({TransferType::kReceive, step, peer, Kind::kTransferEnd, false});
        now[rank] = std::max(now[rank], ready[peer] + SkewedJob::kLatency);
      }
      job.Call(rank, ready[rank], now[rank], "MPI_Waitall", received);
    }
  }
  return job;
}

TEST(Clocks, AreAlignedByMessagesAloneWhicheverRankIsAlwaysLate) {
  for (const uint32_t slow : {0, 2, 4}) {
    SkewedJob job = SkewedRing(slow);
    EXPECT_LT(job.WorstMiss(), 30 * kUs);
    const Result result = Read(job.Traces(), "ranks", "rank");
    EXPECT_THAT(result.rows, testing::StartsWith(std::to_string(slow)));
    EXPECT_EQ(result.notes, "");
  }
}

TEST(Clocks, AreBoundedByAMessageThatGoesRoundInOneDirection) {
  SkewedJob job(kFiveHosts);
  std::vector<uint64_t> free(kFiveHosts.size(), 0);
  uint64_t now = 100 * kUs;
  for (uint32_t hop = 0; hop < 500; ++hop) {
    const uint32_t from = hop % free.size(), to = (hop + 1) % free.size();
    free[from] = now + kUs;
    now = job.Message(1 + hop / free.size(), from, now, to, free[to]) + 200 * kUs;
  }
  EXPECT_LT(job.WorstMiss(), 500 * kUs);
  EXPECT_THAT(Read(job.Traces(), "ranks", "clock_error_ns").rows, testing::Not(HasSubstr("-")));
}

TEST(Clocks, AreAlignedThroughAChainOfCommunicators) {
  SkewedJob job(kFiveHosts);
  for (uint64_t step = 1; step <= 100; ++step) {
    for (uint32_t pair = 0; pair < 4; ++pair) {
      const uint64_t time = (4 * step + pair) * kMs;
      Part meeting = Meeting(step);
      meeting.communicator = 10 + pair;
      meeting.communicator_size = 2;
      job.Call(pair, time - 300 * kUs, time + 3 * kUs, "MPI_Barrier", {meeting});
      job.Call(pair + 1, time, time + 4 * kUs, "MPI_Barrier", {meeting});
    }
  }
  EXPECT_LT(job.WorstMiss(), 20 * kUs);
}

TEST(Clocks, KeepToTheMessagesLongAfterTheOnlyBarrier) {
  SkewedJob job({{0, 0}, {7e9, 400e-6}});
  for (const uint32_t rank : {0, 1}) job.Call(rank, kUs, 9 * kUs, "MPI_Barrier", {Meeting(1)});
  uint64_t free = 10 * kUs;
  for (uint64_t i = 1; i <= 100; ++i) free = job.Message(i, 1, i * kSecond, 0, free);
  EXPECT_LT(job.WorstMiss(), 200 * kUs);
}

// The receives may be slow transfers that began at once, or quick ones that waited.
TEST(Clocks, ThatCannotTellBlameNoOneAndSaySo) {
  SkewedJob job({{0, 0}, {-7e9, 0}});
  for (uint64_t i = 1; i <= 20; ++i) {
    Part sent{TransferType::kSend, i, 1},
        received{TransferType::kReceive, i, 0, Kind::kTransferEnd};
    sent.bytes = received.bytes = 50'000'000;
    job.Call(0, i * 100 * kMs, (i * 100 + 50) * kMs, "MPI_Send", {sent});
    job.Call(1, i * 100 * kMs, (i * 100 + 50) * kMs, "MPI_Recv", {received});
  }
  const Result result = Read(job.Traces(), "ranks", "rank caused_wait_ns clock_error_ns site");
  EXPECT_EQ(result.rows, "0 | 0 | 0 | -\n1 | 0 | - | -\n");
  EXPECT_THAT(result.notes, HasSubstr("no one is blamed"));
  EXPECT_THAT(Read(job.Traces(), "advice", "rule").rows, testing::Not(HasSubstr("straggler")));
}

TEST(Clocks, FallBackToTheWallClockAndSaySo) {
  RankProgram job(2);
  for (const uint32_t rank : {0, 1}) {
    job[rank].process.boot_id = "boot " + std::to_string(rank);
    job[rank].Mpi(100 + 50 * rank, 200, "MPI_Finalize", {{TransferType::kCollective, 1}});
  }
  const Result result =
      Read(job.Traces(), "ranks", "rank clock_error_ns caused_wait_ns doubtful_wait_ns");
  EXPECT_EQ(result.rows, "0 | 0 | 0 | 50\n1 | - | 0 | 0\n");
  EXPECT_THAT(result.notes, HasSubstr("by the wall clock"));
}

}  // namespace
}  // namespace gpuprof::test
