// A stack that is recognised, in whole or in part, must give what walking it gives.
#include "inject/unwind/known_walks.h"

#include <alloca.h>
#include <gtest/gtest.h>
#include <pthread.h>

#include <csignal>
#include <random>
#include <set>

#include "collector/base/mix.h"
#include "inject/unwind/address_cache.h"
#include "inject/unwind/last_walk.h"
#include "inject/unwind/unwinder.h"
#include "tests/programs/odd_frames.h"

namespace gpuprof {
namespace {

KnownWalks *tested, *forgetful;
StackBounds bounds;
size_t walks = 0, mistakes = 0;
bool with_odd_frames = false;
std::set<uint64_t> digests;

uint64_t CountedDigest(std::span<const format::StackFrame> frames, const FrameEnds& ends) {
  ++walks;
  uint64_t hash = 0;
  for (size_t i = 0; i < frames.size(); ++i) hash = MixWords(hash, frames[i], ends[i]);
  return hash;
}

void KeepFrame(const void* pointer) { asm volatile("" : : "r"(pointer) : "memory"); }

// Both from the same call, so that their stacks are the same.
[[gnu::noipa]] void Compare() {
  static StackBuffer buffer;
  static FrameEnds ends;
  static uint64_t results[2];
  static volatile int turn;
  turn = 0;
  while (turn < 2) {
    const uint64_t digest =
        DigestFromHere(bounds, turn == 0 ? *tested : *forgetful, CountedDigest, buffer, ends);
    results[turn] = digest;
    turn = turn + 1;
  }
  --walks;
  mistakes += results[0] != results[1] ? 1 : 0;
  digests.insert(results[1]);

  static LastWalk last;
  const arch::FrameRegisters here = arch::CurrentRegisters();
  const uint64_t continued = CountedDigest(UnwindFrom(here, bounds, buffer, &ends, &last), ends);
  const auto whole = UnwindFrom(here, bounds, buffer, &ends);
  mistakes += continued != CountedDigest(whole, ends) ? 1 : 0;
  mistakes += whole.back() == format::kUnwindFailedFrame ? 1 : 0;
  walks -= 2;
}

// Each digit of `path` in base 8 chooses the next frame.
void Follow(uint64_t path);

// These have the same size, so that only return addresses tell their stacks apart.
template <int kTwin>
[[gnu::noipa]] void Plain(uint64_t path) {
  Follow(path);
  asm volatile("" : : "i"(kTwin));
}

// What an earlier, smaller frame left in this one looks like a stack that has been seen.
template <size_t kBytes>
[[gnu::noipa]] void Growing(uint64_t path) {
  static volatile size_t bytes = kBytes;
  KeepFrame(alloca(bytes));
  Follow(path);
  KeepFrame(nullptr);
}

[[gnu::noipa]] void Realigned(uint64_t path) {
  static volatile size_t bytes = 40;
  alignas(256) char aligned[256];
  KeepFrame(aligned);
  KeepFrame(alloca(bytes));
  Follow(path);
  KeepFrame(aligned);
}

// Keeps a number that never repeats in every register that a callee must save.
[[gnu::noipa]] void Counting(uint64_t path) {
  static volatile uint64_t count = 0;
  const auto next = [] { return count = count + 1, +count; };
  const uint64_t a = next(), b = next(), c = next(), d = next(), e = next(), f = next();
  Follow(path);
  count = count + (a ^ b ^ c ^ d ^ e ^ f) % 2;
}

void Follow(uint64_t path) {
  static constexpr void (*kFrames[])(uint64_t) = {Plain<0>,    Plain<1>,    Plain<2>,  Growing<16>,
                                                  Growing<32>, Growing<64>, Realigned, Counting};
  static constexpr void (*kOddFrames[])(uint64_t, Callback) = {ScrambledFrame, RegisterBasedFrame,
                                                               FrameWithoutTable};
  if (path == 1) return Compare();
  if (with_odd_frames && path % 8 < 3) return kOddFrames[path % 8](path / 8, Follow);
  kFrames[path % 8](path / 8);
}

class KnownWalksTest : public testing::Test {
  void SetUp() override {
    StartUnwinder();
    pthread_attr_t attributes;
    void* low = nullptr;
    size_t size = 0;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &low, &size);
    pthread_attr_destroy(&attributes);
    bounds = {reinterpret_cast<uint64_t>(low), reinterpret_cast<uint64_t>(low) + size};
    tested = KnownWalks::Create(2 << 20);
    forgetful = KnownWalks::Create(0);
    walks = mistakes = 0;
    with_odd_frames = false;
    digests.clear();
  }
};

[[gnu::noipa]] void FollowRandomPaths(int count, int levels) {
  std::mt19937_64 random(levels);
  for (int i = 0; i < count; ++i) {
    const int bits = 3 * static_cast<int>(random() % (levels + 1));
    Follow(uint64_t{1} << bits | random() % (uint64_t{1} << bits));
  }
}

TEST_F(KnownWalksTest, EachStackIsWalkedOnce) {
  FollowRandomPaths(50'000, 3);
  EXPECT_EQ(mistakes, 0);
  EXPECT_EQ(digests.size(), 1 + 8 + 64 + 512);
  EXPECT_EQ(walks, digests.size());
}

TEST_F(KnownWalksTest, FramesThatNeedLibunwindOrHaveNoTablesAreRecognisedToo) {
  with_odd_frames = true;
  FollowRandomPaths(10'000, 3);
  EXPECT_EQ(mistakes, 0);
  EXPECT_GT(digests.size(), 500);
  EXPECT_LT(walks, 2'000);
}

TEST_F(KnownWalksTest, MoreStacksThanItHolds) {
  tested = KnownWalks::Create(64 << 10);
  FollowRandomPaths(50'000, 8);
  EXPECT_EQ(mistakes, 0);
  EXPECT_GT(walks, digests.size());
  EXPECT_LT(walks, 50'000);
}

TEST_F(KnownWalksTest, UnloadingCodeForgetsAll) {
  for (int round = 0; round < 100; ++round) {
    CodeEpoch::BeginUnload();
    CodeEpoch::EndUnload();
    FollowRandomPaths(3, 0);
  }
  EXPECT_EQ(walks, 100);
}

TEST_F(KnownWalksTest, AStackThroughASignalOrOutOfBoundsIsAlwaysWalked) {
  signal(SIGUSR1, [](int) { Follow(8); });  // NOLINT(bugprone-signal-handler)
  for (int i = 0; i < 10; ++i) raise(SIGUSR1);
  bounds = {};
  FollowRandomPaths(10, 1);
  EXPECT_EQ(mistakes, 0);
  EXPECT_EQ(walks, 20);
}

}  // namespace
}  // namespace gpuprof
