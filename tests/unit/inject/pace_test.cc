#include "inject/accounting/pace.h"

#include <gtest/gtest.h>

namespace gpuprof {
namespace {

constexpr uint64_t kFirstPeriod = 1'000'000;

// A busy thread whose records each cost the same.
class PaceTest : public testing::Test {
 protected:
  void SetUp() override { range_.Start(kFirstPeriod, true); }

  // Returns how often the period changed.
  int Take(int records, uint64_t cost_ns) {
    int changes = 0;
    for (int i = 0; i < records; ++i) {
      pace_.Spend(cost_ns);
      if (!pace_.CountRecord()) continue;
      const auto wanted = pace_.Review(range_, period_, pace_.Records() * period_ / kTimePerCost);
      changes += wanted ? 1 : 0;
      period_ = wanted.value_or(period_);
    }
    return changes;
  }

  PeriodRange range_;
  Pace pace_;
  uint64_t period_ = kFirstPeriod;
};

TEST_F(PaceTest, AShortProgramKeepsTheFirstRate) { EXPECT_EQ(Take(999, 200'000), 0); }

TEST_F(PaceTest, CheapRecordsKeepTheFirstRate) { EXPECT_EQ(Take(10'000, 9'000), 0); }

TEST_F(PaceTest, AFixedRateNeverFalls) {
  range_.Start(kFirstPeriod, false);
  EXPECT_EQ(Take(10'000, 200'000), 0);
}

TEST_F(PaceTest, TheRateFallsOnlyAsFarAsOnePercentNeeds) {
  EXPECT_EQ(Take(10'000, 30'000), 1);
  EXPECT_GE(period_, 3'000'000);
  EXPECT_LE(period_, 3'400'000);
}

TEST_F(PaceTest, TheRateStaysAboveAHundred) {
  Take(2000, 5'000'000);
  EXPECT_GT(period_, 9'000'000);
  EXPECT_LE(period_, 10'000'000);
}

TEST_F(PaceTest, TheRateRisesAgain) {
  Take(2000, 80'000);
  ASSERT_GE(period_, 8'000'000);
  Take(300, 5'000);
  EXPECT_EQ(period_, kFirstPeriod);
}

TEST_F(PaceTest, NoiseAndStallsChangeNothing) {
  Take(2000, 30'000);
  EXPECT_EQ(Take(500, 26'000) + Take(500, 32'000) + Take(500, 30'000), 0);
  EXPECT_EQ(Take(1, 70'000'000) + Take(500, 30'000), 0);
}

TEST_F(PaceTest, AYoungThreadSlowsDownInSteps) {
  range_.Count(PeriodRange::kFreeRecords);
  Take(16, 80'000);
  EXPECT_EQ(period_, 4 * kFirstPeriod);
}

}  // namespace
}  // namespace gpuprof
