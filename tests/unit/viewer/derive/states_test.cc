#include <gtest/gtest.h>

#include <map>
#include <random>

#include "viewer-export/derive/state_sweep.h"

namespace gpuprof {
namespace {

constexpr int64_t kPeriod = 1'000'000;
constexpr Tid kThread{1};

// Checks that the moments follow each other without a gap, and adds them up.
class Totals {
 public:
  StateSweep Sweep(bool counts_off_cpu = true) {
    return {kThread, RunTime{0}, counts_off_cpu, [this](const Moment& moment) {
              EXPECT_EQ(moment.start, end);
              EXPECT_GT(moment.Duration(), 0);
              end = moment.end;
              times[{moment.state, Raw(moment.stack)}] += moment.Duration();
            }};
  }

  RunTime end{0};
  std::map<std::pair<State, uint32_t>, int64_t> times;
};

// A thread takes turns at random between two functions, a wait for MPI and a sleep. Each is far
// shorter or longer than a period.
TEST(StateSweep, SamplesShareOutTheTimeBetweenCallsWithoutBias) {
  const Label mpi{.api = format::Api::kMpi}, sleep{.api = format::Api::kPause};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  Totals totals;
  StateSweep sweep = totals.Sweep();
  std::map<std::pair<State, uint32_t>, int64_t> truth;
  RunTime now{0};
  int64_t until_sample = kPeriod;
  for (int turn = 0; turn < 200'000; ++turn) {
    const uint32_t kind = random() % 4;
    const int64_t duration = 1 + random() % (kind == 0 ? kPeriod / 5 : 3 * kPeriod);
    const State state = kind < 2 ? State::kRunning : kind == 2 ? State::kComm : State::kSleep;
    const StackId stack{kind + 1};
    const RunTime end = now + duration;
    truth[{state, Raw(stack)}] += duration;
    if (state == State::kSleep) {
      sweep.AddWait({now, end, kThread, state, stack, &sleep, 1}, 0, 0);
      sweep.AddReading(end, {duration, 1, 0, true}, stack);
    } else {
      if (state == State::kComm) sweep.AddCall({now, end, kThread, state, stack, &mpi});
      for (; until_sample < duration; until_sample += kPeriod) {
        sweep.AddSample({kThread, stack, now + until_sample, kPeriod, 0});
      }
      until_sample -= duration;
    }
    now = end;
  }
  sweep.Finish(now);
  EXPECT_EQ(totals.end, now);
  for (const auto& [key, time] : truth) {
    const double error = key.first == State::kRunning ? 0.05 * time : 0;
    EXPECT_NEAR(totals.times[key], time, error) << key.second;
  }
}

// Each turn has 20 naps of 0.5 ms, a fifth of which is on the CPU, and then 2 ms of page faults. No
// tick falls in a nap, so the sample of the faults stands for all the kernel's time.
TEST(StateSweep, ShortCallsKeepTheirOwnCpuTime) {
  constexpr int64_t kNap = kPeriod / 2, kTurns = 100;
  const Label sleep{.api = format::Api::kPause};
  const StackId naps{1}, faults{2};
  Totals totals;
  StateSweep sweep = totals.Sweep();
  RunTime now{0};
  for (int turn = 0; turn < kTurns; ++turn) {
    now = now + 20 * kNap;
    sweep.AddWait({now - kNap, now, kThread, State::kSleep, naps, &sleep, 1}, kNap / 5, 19 * kNap);
    sweep.AddReading(now, {16 * kNap, 20, 0, true}, naps);
    now = now + 4 * kNap;
    sweep.AddSample({kThread, faults, now, 8 * kNap, 0, State::kKernel});
  }
  sweep.Finish(now);
  const decltype(totals.times) expected{{{State::kSleep, 1}, 16 * kNap * kTurns},
                                        {{State::kKernel, 1}, 4 * kNap * kTurns},
                                        {{State::kKernel, 2}, 4 * kNap * kTurns}};
  EXPECT_EQ(totals.times, expected);
}

TEST(StateSweep, CallsThatSleepHaveTheTimeOffTheCpuThoughTheWorkBetweenThemIsLonger) {
  const Label wait{.api = format::Api::kMpi};
  constexpr int64_t kWork = kPeriod / 5, kSleep = kPeriod / 10;
  Totals totals;
  StateSweep sweep = totals.Sweep();
  RunTime now{0};
  for (int turn = 1; turn <= 100; ++turn) {
    sweep.AddCall({now, now + kSleep, kThread, State::kGpuWait, StackId{2}, &wait});
    now = now + kSleep + kWork;
    if (turn % 5 == 0)
      sweep.AddSample({kThread, StackId{1}, now, kPeriod, 0, {}, {{5 * kSleep, 5, 0, true}}});
  }
  sweep.Finish(now);
  EXPECT_EQ((totals.times[{State::kRunning, 1}]), 100 * kWork);
}

// The second read is too short to have a record. Its time must not move the end of the first.
TEST(StateSweep, AWaitForAPipeEndsWhenItsCallDoes) {
  const Label read{.api = format::Api::kPause};
  constexpr int64_t kWait = 100 * kPeriod, kShort = kPeriod / 10;
  std::vector<RunTime> ends;
  StateSweep sweep(kThread, RunTime{0}, true, [&](const Moment& moment) {
    if (moment.waker.pipe != 0) ends.push_back(moment.end);
  });
  const RunTime end{kWait};
  sweep.AddWait({RunTime{0}, end, kThread, State::kIo, StackId{2}, &read, 1, {.pipe = 7}}, 0,
                kShort / 8);
  sweep.AddReading(end, {kWait, 1, 0, true}, StackId{2});
  sweep.AddReading(end + kShort, {kShort, 0, 0, false}, StackId{2});
  sweep.Finish(end + kShort);
  EXPECT_EQ(ends, std::vector{end});
}

// Each turn has a recorded wait, and a sample that finds as much time blocked in unrecorded ones.
TEST(StateSweep, OnlyAWakerThatRecursIsGivenUnrecordedWaits) {
  const Label semaphore{.api = format::Api::kPause};
  constexpr Tid kOnce{2}, kOften{3};
  constexpr int64_t kWait = kPeriod / 4, kTurns = 20;
  std::map<Tid, int64_t> inferred;
  StateSweep sweep(kThread, RunTime{0}, true, [&](const Moment& moment) {
    if (moment.waker.is_inferred) inferred[moment.waker.tid] += moment.Duration();
  });
  RunTime now{0};
  for (int turn = 0; turn < kTurns; ++turn) {
    now = now + kPeriod + 2 * kWait;
    sweep.AddSample({kThread, StackId{1}, now - kWait, kPeriod, 0, {}, {{kWait, 1, 0, true}}});
    const Waker waker{.tid = turn == 0 ? kOnce : kOften};
    sweep.AddWait({now - kWait, now, kThread, State::kLock, StackId{2}, &semaphore, 1, waker}, 0,
                  kWait);
    sweep.AddReading(now, {kWait, 1, 0, true}, StackId{2});
  }
  sweep.Finish(now);
  EXPECT_EQ(inferred[kOnce], 0);
  EXPECT_EQ(inferred[kOften], (kTurns - 2) * kWait);
}

TEST(StateSweep, AWaitKeepsItsStateIfASampleTakesItsReading) {
  const Label sleep{.api = format::Api::kPause};
  const RunTime end{400 * kPeriod};
  Totals totals;
  StateSweep sweep = totals.Sweep();
  sweep.AddWait({RunTime{0}, end, kThread, State::kSleep, StackId{2}, &sleep, 1}, 0, 0);
  sweep.AddReading(end, {0, 0, 0, true}, StackId{2});
  sweep.AddSample({kThread, StackId{1}, end + 70, kPeriod, 0, {}, {{400 * kPeriod, 1, 0, true}}});
  sweep.Finish(end + 70);
  EXPECT_EQ((totals.times[{State::kSleep, 2}]), 400 * kPeriod);
}

TEST(StateSweep, AtALowRateTheNextWaitDoesNotGetTheTimeWithoutACore) {
  const Label sleep{.api = format::Api::kPause};
  const auto at = [](int64_t periods) { return RunTime{periods * kPeriod}; };
  Totals totals;
  StateSweep sweep = totals.Sweep();
  sweep.AddSample({kThread, StackId{1}, at(10), 10 * kPeriod, 0});
  // It runs for 5 more, is preempted for 4, and sleeps for 20.
  sweep.AddWait({at(19), at(39), kThread, State::kSleep, StackId{2}, &sleep, 1}, 0, 0);
  sweep.AddReading(at(39), {24 * kPeriod, 1, 1, true}, StackId{2});
  // A preemption like that one, and a wait of 20 that no hook sees.
  sweep.AddSample({kThread, StackId{1}, at(68), 10 * kPeriod, 0, {}, {{24 * kPeriod, 1, 1, true}}});
  sweep.Finish(at(68));
  const decltype(totals.times) expected{{{State::kRunning, 1}, 20 * kPeriod},
                                        {{State::kRunnable, 1}, 8 * kPeriod},
                                        {{State::kSleep, 2}, 20 * kPeriod},
                                        {{State::kUnknown, 0}, 20 * kPeriod}};
  EXPECT_EQ(totals.times, expected);
}

TEST(StateSweep, TimeOffTheCpuIsRunnableOnlyIfTheThreadNeverSlept) {
  Totals totals;
  StateSweep sweep = totals.Sweep();
  sweep.AddSample(
      {kThread, StackId{1}, RunTime{5 * kPeriod}, kPeriod, 0, {}, {{4 * kPeriod, 0, 1, true}}});
  sweep.AddSample(
      {kThread, StackId{1}, RunTime{9 * kPeriod}, kPeriod, 0, {}, {{3 * kPeriod, 1, 0, true}}});
  sweep.Finish(RunTime{9 * kPeriod});
  const decltype(totals.times) expected{{{State::kRunning, 1}, 2 * kPeriod},
                                        {{State::kRunnable, 1}, 4 * kPeriod},
                                        {{State::kUnknown, 0}, 3 * kPeriod}};
  EXPECT_EQ(totals.times, expected);
}

TEST(StateSweep, AnyEventsGiveEachMomentOneState) {
  const Label labels[] = {{.api = format::Api::kPause}, {.api = format::Api::kBlocked}};
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    const auto amount = [&] {
      return static_cast<int64_t>(random() % (int64_t{1} << random() % 40));
    };
    const auto reading = [&] {
      return OffCpu{amount(), static_cast<uint32_t>(random() % 3),
                    static_cast<uint32_t>(random() % 2), random() % 8 != 0};
    };
    Totals totals;
    StateSweep sweep = totals.Sweep(seed % 4 != 0);
    RunTime now{0};
    for (int i = 0; i < 200; ++i) {
      now = now + amount();
      const Moment span{now, now + amount(), kThread, State::kIo, {}, &labels[random() % 2], 1};
      const unsigned kind = random() % 4;
      if (kind == 0) sweep.AddCall(span);
      if (kind == 1) sweep.AddWait(span, amount(), amount());
      if (kind == 2) sweep.AddReading(now, reading(), {});
      if (kind == 3) sweep.AddSample({kThread, {}, now, amount(), amount(), {}, reading()});
    }
    sweep.Finish(now);
    EXPECT_EQ(totals.end, now) << seed;
  }
}

}  // namespace
}  // namespace gpuprof
