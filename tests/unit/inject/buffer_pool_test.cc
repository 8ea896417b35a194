#include "inject/cuda/buffer_pool.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <memory>

#include "collector/base/process_tables.h"

namespace gpuprof::cuda {
namespace {

bool IsMapped(uint8_t* buffer) { return msync(buffer, BufferPool::kBufferBytes, MS_ASYNC) == 0; }

uint64_t Unread() {
  return format::Load(
      TheProcessTables().losses[static_cast<size_t>(format::Loss::kGpuBuffersUnread)]);
}

TEST(BufferPool, UnmapsASpareButNotAnotherClientsBuffer) {
  const auto pool = std::make_unique<BufferPool>();
  for (size_t i = 0; i < BufferPool::kBuffers; ++i) ASSERT_NE(pool->Take(), nullptr);
  ASSERT_EQ(pool->Take(), nullptr);
  uint8_t* spare = pool->TakeSpare();
  auto* foreign = static_cast<uint8_t*>(MapMemory(BufferPool::kBufferBytes));
  ASSERT_TRUE(IsMapped(spare));
  const uint64_t unread = Unread();

  EXPECT_FALSE(pool->Queue(spare, 100));
  EXPECT_FALSE(pool->Queue(foreign, 100));
  EXPECT_FALSE(IsMapped(spare));
  EXPECT_TRUE(IsMapped(foreign));
  EXPECT_EQ(Unread(), unread + 2);
}

TEST(BufferPool, AwaitsOnlyWhatCuptiHeldAtTheTime) {
  const auto pool = std::make_unique<BufferPool>();
  uint8_t* earlier = pool->Take();
  pool->Await(true);
  uint8_t* later = pool->Take();

  pool->Queue(later, 1);
  EXPECT_EQ(pool->Count().awaited, 1U);
  pool->Queue(earlier, 1);
  EXPECT_EQ(pool->Count().awaited, 0U);
  EXPECT_FALSE(pool->NextFilled().value_or(BufferPool::Filled{.forced = true}).forced);
  EXPECT_TRUE(pool->NextFilled().value_or(BufferPool::Filled{}).forced);
}

}  // namespace
}  // namespace gpuprof::cuda
