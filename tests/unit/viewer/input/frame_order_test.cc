#include "viewer-export/input/gprof/frame_order.h"

#include <gtest/gtest.h>

namespace gpuprof {
namespace {

FrameStatus Kept(uint32_t part, bool has_more) {
  return {.kept_from = 1, .kept_part = part, .more_is_kept = has_more};
}

TEST(FrameOrder, KeptFramesShareANumberAndAreReadOnce) {
  FrameOrder order;
  EXPECT_EQ(order.Admit(0, {}), 0);
  EXPECT_EQ(order.Admit(40, Kept(0, true)), 0);
  EXPECT_EQ(order.Admit(40, Kept(0, true)), std::nullopt);
  EXPECT_EQ(order.Admit(40, Kept(1, false)), 0);
  EXPECT_EQ(order.Admit(40, Kept(1, false)), std::nullopt);
  EXPECT_EQ(order.Admit(41, {}), 0);
  EXPECT_EQ(order.Admit(44, {}), 2);
  EXPECT_EQ(order.Admit(43, {}), std::nullopt);
}

TEST(FrameOrder, AMissingKeptFrameIsCountedWhereverItWas) {
  FrameOrder order;
  EXPECT_EQ(order.Admit(0, {}), 0);
  EXPECT_EQ(order.Admit(40, Kept(1, true)), 1);
  EXPECT_EQ(order.Admit(40, Kept(4, true)), 2);
  EXPECT_EQ(order.Admit(41, {}), 1);
}

}  // namespace
}  // namespace gpuprof
