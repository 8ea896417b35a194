#include "viewer-export/reports/common/stats.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace gpuprof {
namespace {

std::vector<uint64_t> SpreadDurations(size_t count) {
  std::mt19937_64 random(count);
  std::vector<uint64_t> values(count);
  for (uint64_t& value : values) value = random() >> (24 + random() % 40);
  return values;
}

Row RowOf(const Stats& stats) {
  Row row;
  stats.AppendTo(row, 0);
  return row;
}

TEST(Stats, QuantilesAreExactUpToTheLimitAndCloseBeyond) {
  for (const size_t count : {101, 9'901, 10'001, 200'001}) {
    std::vector<uint64_t> values = SpreadDurations(count);
    Stats stats;
    for (const uint64_t value : values) stats.Add(value);
    std::ranges::sort(values);
    for (size_t percent = 0; percent <= 100; percent += 5) {
      const uint64_t exact = values[(count - 1) * percent / 100];
      EXPECT_NEAR(stats.Quantile(percent / 100.0), exact,
                  count <= Stats::kExactValues ? 0 : exact * 0.01)
          << count << " values, at " << percent << "%";
    }
  }
}

// A total and its extremes are each rounded from clock ticks, so they need not add up.
TEST(Stats, SummedValuesKeepTheirCountAndTotalWhateverTheExtremes) {
  for (const uint64_t count : {1, 2, 3, 4, 10'001}) {
    for (uint64_t total = 0; total < 12; ++total) {
      for (uint64_t most = 0; most < 12; ++most) {
        for (uint64_t least = 0; least <= most; ++least) {
          Stats stats;
          stats.AddSummed(count, total, least, most);
          ASSERT_EQ(std::pair(stats.Count(), stats.Total()), std::pair(count, total))
              << "from " << least << " to " << most;
        }
      }
    }
  }
}

TEST(Stats, MergingInAnyGroupsGivesTheSameRow) {
  for (const size_t count : {50, 10'000, 10'001, 45'000}) {
    const std::vector<uint64_t> values = SpreadDurations(count);
    Stats whole, forward, backward, parts[3];
    for (size_t i = 0; i < count; ++i) {
      whole.Add(values[i]);
      parts[i % 8 == 0 ? 0 : 1 + i % 2].Add(values[i]);
    }
    for (size_t i = 0; i < 3; ++i) {
      forward.Merge(parts[i]);
      backward.Merge(parts[2 - i]);
    }
    EXPECT_TRUE(RowOf(forward) == RowOf(whole) && RowOf(backward) == RowOf(whole)) << count;
  }
}

TEST(Stats, DeviationSurvivesALargeMean) {
  Stats stats;
  for (const uint64_t offset : {0, 100, 200}) stats.Add(3'600'000'000'000 + offset);
  EXPECT_EQ(stats.StandardDeviation(), 100);
}

TEST(Stats, BinsAreLogarithmicAndLeaveOutTheEmpty) {
  Stats stats;
  for (const uint64_t value : {1024, 0, 1119, 1120, 1'048'576}) stats.Add(value);
  EXPECT_EQ(stats.Bins(),
            (Histogram{{0, 1, 1}, {1024, 1120, 2}, {1120, 1232, 1}, {1'048'576, 1'146'880, 1}}));
}

TEST(Stats, OutliersShareWideBins) {
  Stats stats;
  for (int i = 0; i < 200; ++i) stats.Add(1024);
  for (const uint64_t value : {4100, 8000}) stats.Add(value);
  EXPECT_EQ(stats.Bins(), (Histogram{{1024, 1120, 200}, {4096, 8192, 2}}));
}

TEST(Stats, BinsHaveExactCountsAtAnyNumberOfValues) {
  for (const uint64_t count : {100, 10'000, 10'001, 50'000}) {
    for (const uint64_t spread : {300, 3000, 100'000'000}) {
      std::vector<uint64_t> values;
      Stats stats, other;
      for (uint64_t i = 0; i < count; ++i) {
        values.push_back(900 + i * i * 7919 % spread);
        (i % 3 == 0 ? stats : other).Add(values.back());
      }
      stats.Merge(other);
      uint64_t counted = 0;
      for (const Bin& bin : stats.Bins()) {
        const auto is_inside = [&](uint64_t value) { return value >= bin.from && value < bin.to; };
        EXPECT_EQ(bin.count, static_cast<uint64_t>(std::ranges::count_if(values, is_inside)));
        EXPECT_LE(bin.to, 2 * bin.from);
        counted += bin.count;
      }
      EXPECT_EQ(counted, count);
    }
  }
}

}  // namespace
}  // namespace gpuprof
