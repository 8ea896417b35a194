// Compares our stacks with those of glibc's backtrace, which uses libgcc's unwinder.
#include "inject/unwind/unwinder.h"

#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <gtest/gtest.h>
#include <link.h>

#include <csignal>
#include <thread>

#include "inject/unwind/address_cache.h"
#include "inject/unwind/modules.h"

namespace gpuprof {
namespace {

std::vector<uint64_t> ours, theirs;

// Takes both stacks, as addresses in their files, from the caller of its caller outwards.
[[gnu::noinline]] void TakeStacks() {
  StackBuffer buffer;
  const auto stack = UnwindFromHere({}, buffer);
  ours.clear();
  for (const uint64_t frame : stack.subspan(2)) ours.push_back(frame & format::kAddressMask);
  void* addresses[200];
  theirs.clear();
  for (void* address : std::span(addresses, backtrace(addresses, 200)).subspan(1)) {
    Dl_info info;
    void* map = nullptr;
    dladdr1(address, &info, &map, RTLD_DL_LINKMAP);
    theirs.push_back(reinterpret_cast<uint64_t>(address) - static_cast<link_map*>(map)->l_addr);
  }
}

// Ours are inside the call instruction, except in an interrupted frame.
void ExpectSameStacks(int interrupted_frames = 0) {
  ASSERT_EQ(ours.size(), theirs.size());
  ASSERT_GT(ours.size(), 2);
  int exact = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    exact += ours[i] == theirs[i] ? 1 : 0;
    EXPECT_LE(theirs[i] - ours[i], 1) << "frame " << i;
  }
  EXPECT_EQ(exact, interrupted_frames);
}

void Keep(void* pointer) { asm volatile("" : : "r"(pointer) : "memory"); }

// Both together make GCC keep the old stack pointer in memory.
[[gnu::noinline]] void RealignedFrame(size_t bytes) {
  alignas(256) char aligned[256];
  Keep(aligned);
  Keep(alloca(bytes));
  TakeStacks();
  Keep(aligned);
}

// The parameter is whether to use _dl_find_object.
class Unwinder : public testing::TestWithParam<bool> {
  void SetUp() override {
    StartUnwinder();
    StartModules(GetParam());
    CodeEpoch::BeginUnload();
    CodeEpoch::EndUnload();
  }
};

TEST_P(Unwinder, ThroughLibcAndARealignedFrameColdAndCached) {
  for (int round = 0; round < 2; ++round) {
    int numbers[] = {2, 1};
    qsort(numbers, 2, sizeof(int),
          [](const void*, const void*) { return RealignedFrame(ours.size() + 8), 0; });
    ExpectSameStacks();
  }
}

TEST_P(Unwinder, ToTheRootOfAThread) {
  std::thread(RealignedFrame, 100).join();
  ExpectSameStacks();
}

TEST_P(Unwinder, ThroughASignalHandler) {
  signal(SIGUSR1, [](int) { RealignedFrame(100); });  // NOLINT(bugprone-signal-handler)
  raise(SIGUSR1);
  ExpectSameStacks(1);
}

TEST_P(Unwinder, SurvivesAnyRegisters) {
  uint64_t junk[512];
  uint64_t state = 1;
  const auto code = reinterpret_cast<uint64_t>(&qsort);
  const auto random_word = [&] {
    state = state * 6364136223846793005 + 1442695040888963407;
    const uint64_t kinds[] = {state, code + (state >> 46),
                              reinterpret_cast<uint64_t>(&junk[state >> 55]), state >> 17};
    return kinds[state >> 30 & 3];
  };
  size_t deepest = 0;
  for (int round = 0; round < 5'000; ++round) {
    if (round % 100 == 0) std::ranges::generate(junk, random_word);
    ucontext_t context{};
    std::ranges::generate(context.uc_mcontext.gregs, random_word);
    StackBuffer buffer;
    deepest = std::max(deepest, UnwindFromSignal(context, {}, buffer).size());
  }
  EXPECT_GT(deepest, 3);
}

INSTANTIATE_TEST_SUITE_P(, Unwinder, testing::Bool());

}  // namespace
}  // namespace gpuprof
