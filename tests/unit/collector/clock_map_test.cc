#include "collector/format/clock_map.h"

#include <gtest/gtest.h>

namespace gpuprof::format {
namespace {

uint64_t NsAt(const ClockMap& map, uint64_t ticks) { return map.SegmentAt(ticks).ToNs(ticks); }

TEST(ClockMap, WithoutPairsTicksAreNanoseconds) {
  const ClockSegment segment = ClockMap{}.SegmentAt(1'700'000'000'000'000'001);
  EXPECT_EQ(segment.ToNs(1'700'000'000'000'000'124), 1'700'000'000'000'000'124);
}

TEST(ClockMap, FollowsEachPieceAndExtrapolatesOnTheWholeBaseline) {
  ClockMap map{};
  for (const ClockPair pair : {ClockPair{1000, 5000}, {2000, 6000}, {3000, 9000}}) map.Add(pair);
  EXPECT_EQ(NsAt(map, 1500), 5500);
  EXPECT_EQ(NsAt(map, 2500), 7500);
  EXPECT_EQ(NsAt(map, 4000), 11000);
  EXPECT_EQ(NsAt(map, 500), 4000);
}

TEST(ClockMap, StaysWithinNanosecondsOverAWeekOfChangingSlew) {
  ClockMap map{};
  ClockPair now{uint64_t{1} << 55, uint64_t{1} << 50};
  map.Add(now);
  for (int frame = 0; frame < 7 * 86'400 * 4; ++frame) {
    const uint64_t half = 125'000'000 + (frame / 1000 % 2 != 0 ? 62'500 : -62'500);  // 500 ppm
    const ClockPair middle{now.ticks + 325'000'000, now.ns + half};
    now = {middle.ticks + 325'000'000, middle.ns + half};
    map.Add(now);
    ASSERT_LE(middle.ns + 1 - NsAt(map, middle.ticks), 2) << frame;
  }
}

}  // namespace
}  // namespace gpuprof::format
