#include "viewer-export/base/parallel.h"

#include <gmock/gmock.h>

#include <array>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "viewer-export/base/memo.h"
#include "viewer-export/base/spill_buffer.h"

namespace gpuprof {
namespace {

// The items that are used, of `count`. Either side may fail at one of them.
std::vector<int> UsedOf(int count, int fill_fails_at = -1, int use_fails_at = -1) {
  std::array<int, 3> slots{};
  std::vector<int> used;
  int next = 0;
  FillAhead(
      slots.size(),
      [&](size_t slot) {
        if (next == fill_fails_at) throw std::range_error("fill");
        return (slots[slot] = next++) < count;
      },
      [&](size_t slot) {
        if (slots[slot] == use_fails_at) throw std::domain_error("use");
        used.push_back(slots[slot]);
      });
  return used;
}

TEST(FillAhead, UsesEachItemOnceAndInOrder) {
  for (const int count : {0, 1, 3, 4, 5000}) {
    std::vector<int> expected(count);
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_EQ(UsedOf(count), expected);
  }
}

TEST(ShareWithSpareCores, DoesEachItemOnceEvenWithinItself) {
  std::vector<std::vector<int>> done(50, std::vector<int>(20));
  ShareWithSpareCores(50,
                      [&](size_t i) { ShareWithSpareCores(20, [&](size_t j) { ++done[i][j]; }); });
  EXPECT_THAT(done, testing::Each(testing::Each(1)));
}

TEST(ShareInOrder, BeginsEachItemOnceThoseBeforeItAreDone) {
  std::vector<std::vector<size_t>> after(200);
  for (size_t i = 1; i < after.size(); ++i) after[i].resize(i % 3, 7919 % i);
  std::vector<std::atomic<int>> done(after.size());
  ShareInOrder(after, [&](size_t i) {
    std::this_thread::sleep_for(std::chrono::microseconds(i % 7 * 20));
    for (const size_t earlier : after[i]) EXPECT_EQ(done[earlier], 1);
    ++done[i];
  });
  for (const auto& count : done) EXPECT_EQ(count, 1);
}

TEST(ShareInOrder, BeginsNothingThatNeedsAFailedItem) {
  const std::vector<std::vector<size_t>> after{{}, {}, {1}, {0, 2}};
  const auto work = [](size_t i) {
    if (i == 1) throw std::range_error("work");
    EXPECT_EQ(i, 0);
  };
  for (int i = 0; i < 100; ++i) EXPECT_THROW(ShareInOrder(after, work), std::range_error);
}

TEST(Memo, FindsEachAnswerOnceWhoeverAsks) {
  Memo<uint64_t, 16> memo;
  std::atomic<int> found = 0;
  ParallelFor(20'000, [&](size_t i) {
    const uint64_t key = i % 100 << (i % 2 * 32);
    EXPECT_EQ(memo.Get(key, [&] { return ++found, 3 * key; }), 3 * key);
  });
  EXPECT_EQ(found, 100);
}

TEST(SpillBuffer, HasEachBlockWhereverOtherThreadsMoveIt) {
  SpillBuffer buffer(/*memory_bytes=*/1000);
  ParallelFor(20'000, [&](size_t i) {
    std::string block(1 + i % 700, static_cast<char>(i)), read(block.size(), 0);
    const uint64_t place = buffer.Append(block.data(), block.size());
    if (i % 2 == 0) {
      ++block.back();
      buffer.Write(place, block.data(), block.size());
    }
    buffer.Read(place, read.data(), read.size());
    EXPECT_EQ(read, block);
  });
}

TEST(FillAhead, EndsWhenEitherSideThrows) {
  for (const int at : {0, 2, 100}) {
    EXPECT_THROW(UsedOf(1000, at), std::range_error);
    EXPECT_THROW(UsedOf(1000, -1, at), std::domain_error);
  }
}

}  // namespace
}  // namespace gpuprof
