#include <gtest/gtest.h>

#include "viewer-export/model/ids.h"
#include "viewer-export/model/trace_clock.h"

namespace gpuprof {
namespace {

template <typename A, typename B>
constexpr bool kMix =
    std::is_convertible_v<A, B> || std::is_convertible_v<B, A> || requires(A a, B b) { a == b; };
template <typename A, typename B>
constexpr bool kSubtract = requires(A a, B b) { a - b; };

static_assert(kMix<RunTime, RunTime> && kSubtract<RunTime, RunTime>);
static_assert(!kMix<RunTime, CommonTime> && !kSubtract<RunTime, CommonTime>);
static_assert(!kMix<RunTime, HostTime> && !kSubtract<RunTime, HostTime>);
static_assert(!kMix<RunTime, int64_t>);
static_assert(!kMix<Tid, Pid> && !kMix<Rank, Pid> && !kMix<DeviceId, StreamId>);
static_assert(!kMix<StackId, uint32_t> && !kMix<CorrelationId, uint64_t>);

TEST(TraceClock, KnowsARunThatBeganBeforeItsHostBooted) {
  const TraceClock clock{HostTime{} - 50};
  EXPECT_EQ(clock.ToRun(HostTime{20}), RunTime{70});
}

TEST(TraceClock, CorrectsLinearlyBetweenKnots) {
  ClockFit fit;
  fit.AddKnot(RunTime{100}, 10);
  fit.AddKnot(RunTime{200}, 30);
  const TraceClock clock{.fit = std::make_shared<ClockFit>(fit)};
  EXPECT_EQ(clock.ToCommon(RunTime{0}), CommonTime{10});
  EXPECT_EQ(clock.ToCommon(RunTime{150}), CommonTime{170});
  EXPECT_EQ(clock.ToCommon(RunTime{900}), CommonTime{930});
}

TEST(TraceClock, KeepsTheOrderOfTimesOverDays) {
  constexpr int64_t kDay = 86'400'000'000'000;
  ClockFit fit;
  fit.AddKnot(RunTime{}, 0);
  fit.AddKnot(RunTime{3 * kDay}, 3 * kDay / 10'000);
  fit.AddKnot(RunTime{6 * kDay}, -7);
  const TraceClock clock{.fit = std::make_shared<ClockFit>(fit)};
  EXPECT_EQ(clock.ToCommon(RunTime{kDay}), CommonTime{kDay + kDay / 10'000});
  for (const int64_t knot : {int64_t{0}, 3 * kDay, 6 * kDay}) {
    EXPECT_THAT(clock.ToCommon(RunTime{knot}) - clock.ToCommon(RunTime{knot - 1}),
                testing::AnyOf(0, 1, 2));
  }
}

TEST(ClockCursor, AgreesWithItsClockInAnyOrder) {
  ClockFit fit;
  for (int64_t i = 1; i < 6; ++i) fit.AddKnot(RunTime{100 * i}, i * i % 7 * 9);
  for (const TraceClock& clock : {TraceClock(), TraceClock{.fit = std::make_shared<ClockFit>()},
                                  TraceClock{.fit = std::make_shared<ClockFit>(fit)}}) {
    ClockCursor cursor(clock);
    for (int64_t i = 0; i < 2000; ++i) {
      const RunTime time{i * 37 % 701 - 50};
      ASSERT_EQ(cursor.ToCommon(time), clock.ToCommon(time));
    }
  }
}

}  // namespace
}  // namespace gpuprof
