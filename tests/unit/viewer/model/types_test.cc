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
  const ClockFit fit{.knots = {{RunTime{100}, 10}, {RunTime{200}, 30}}};
  const TraceClock clock{.fit = std::make_shared<ClockFit>(fit)};
  EXPECT_EQ(clock.ToCommon(RunTime{0}), CommonTime{10});
  EXPECT_EQ(clock.ToCommon(RunTime{150}), CommonTime{170});
  EXPECT_EQ(clock.ToCommon(RunTime{900}), CommonTime{930});
}

}  // namespace
}  // namespace gpuprof
