#include "inject/waits/wakers.h"

#include <gtest/gtest.h>

namespace gpuprof {
namespace {

TEST(WakePair, KeepsALongWaitBesideAnObjectThatIsWaitedForOften) {
  WakePair pair;
  const char queue = 0, lock = 0, third = 0;
  const WakeEntry& entry = pair.Claim(&queue);
  for (int i = 0; i < 3; ++i) EXPECT_NE(&pair.Claim(&lock), &entry);
  EXPECT_EQ(pair.For(&queue).object, &queue);

  pair.Claim(&third);
  EXPECT_NE(pair.For(&queue).object, &queue);
  EXPECT_EQ(pair.For(&lock).object, &lock);
}

}  // namespace
}  // namespace gpuprof
