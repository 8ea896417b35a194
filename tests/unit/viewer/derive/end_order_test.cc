#include "viewer-export/derive/end_order.h"

#include <gmock/gmock.h>

namespace gpuprof {
namespace {

using testing::ElementsAre;

TEST(EndOrder, PartsTheUsersOfAFactUnlessItIsShared) {
  for (const bool is_shared : {false, true}) {
    EndOrder order;
    // Handler 2 asks for 1, which asks for 0. Then 3 asks for 0.
    for (int i = 0; i < 3; ++i) order.Open();
    EXPECT_THAT(order.Close(is_shared), ElementsAre());
    EXPECT_THAT(order.Close(true), ElementsAre(0));
    EXPECT_THAT(order.Close(false), ElementsAre(0, 1));
    order.Open();
    order.Use(0);
    EXPECT_EQ(order.Close(false),
              (is_shared ? std::vector<size_t>{0} : std::vector<size_t>{0, 1, 2}));
    order.Open();
    EXPECT_THAT(order.Close(false), ElementsAre());
    order.Open();
    order.UseAll();
    EXPECT_THAT(order.Close(false), ElementsAre(0, 1, 2, 3, 4));
  }
}

}  // namespace
}  // namespace gpuprof
