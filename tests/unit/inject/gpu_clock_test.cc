#include "inject/cuda/gpu_clock.h"

#include <gtest/gtest.h>

namespace gpuprof::cuda {
namespace {

constexpr int64_t kEpoch = 1'700'000'000 * kSecond;
constexpr uint64_t kMs = kMillisecond;

// The realtime clock steps at 1050 ms, between two readings.
GpuClock Stepped(int64_t step) {
  GpuClock clock;
  clock.Observe({kEpoch, 1000 * kMs, 40});
  clock.Observe({kEpoch + step, 1100 * kMs, 40});
  return clock;
}

std::pair<uint64_t, uint64_t> Milliseconds(Interval time) {
  return {time.start / kMs, time.end / kMs};
}

TEST(GpuClock, NoiseIsNotAStep) {
  GpuClock clock;
  clock.Observe({kEpoch, kSecond, 40});
  EXPECT_EQ(clock.Observe({kEpoch + 300, 2 * kSecond, 40}), 0);
  EXPECT_EQ(clock.Convert({kEpoch + 7, kEpoch + 9}, {0, 2 * kSecond}).start, 7);
}

TEST(GpuClock, AnOperationCanSpanAStepOfEitherSign) {
  for (const int64_t step : {int64_t{3600} * 1'000'000'000, int64_t{-500'000'000}}) {
    const Interval raw{kEpoch + 1040 * kMs, kEpoch + step + 1060 * kMs};
    EXPECT_EQ(Milliseconds(Stepped(step).Convert(raw, {1039 * kMs, 1100 * kMs})),
              std::pair(1040UL, 1060UL));
  }
}

TEST(GpuClock, TheLaunchTellsWhichOfTwoEqualTimestampsIsWhich) {
  const GpuClock clock = Stepped(-500'000'000);
  const Interval raw{kEpoch + 800 * kMs, kEpoch + 801 * kMs};
  EXPECT_EQ(Milliseconds(clock.Convert(raw, {799 * kMs, 1400 * kMs})), std::pair(800UL, 801UL));
  EXPECT_EQ(Milliseconds(clock.Convert(raw, {1299 * kMs, 1400 * kMs})), std::pair(1300UL, 1301UL));
}

}  // namespace
}  // namespace gpuprof::cuda
