// What tools/soak kills. Each *lane* is an endless series of ranges, in batches with a name of
// their own. A ledger, which is a mapped file, says how many had returned and when each batch
// began. The first lanes are threads of this process, and each later one is a process.
//
// Arguments: the ledger, a seed, and for a process that was executed, its lane.
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <random>
#include <string>
#include <thread>

#include "tests/programs/scenario.h"

namespace {

// tools/soak.py has these too.
constexpr int kThreadLanes = 6, kLanes = 12, kBatches = 4095, kRangesInBatch = 64;

struct Lane {
  std::atomic<uint64_t> returned;
  uint64_t began_at[kBatches];
};

Lane* ledger;
char** own_arguments;

void RunBatches(int number, uint64_t count) {
  Lane& lane = ledger[number];
  for (uint64_t batch = lane.returned / kRangesInBatch; count > 0; --count, ++batch) {
    if (batch == kBatches) Hang();
    const std::string name = std::to_string(number) + " " + std::to_string(batch);
    lane.began_at[batch] = NowNs();
    nvtxRangePushA("step");
    // Long names turn the dictionary over, which wakes the writer.
    if (batch % 2 == 1) nvtxMarkA(("mark " + name + std::string(16'000, 'x')).c_str());
    for (int i = 0; i < kRangesInBatch; ++i) {
      if (i % 4 == 0) {
        nvtxRangeEnd(nvtxRangeStartA(name.c_str()));
      } else {
        EmitRanges(name.c_str(), 1);
      }
      ++lane.returned;
    }
    nvtxRangePop();
    // With more lanes than cores, each must get its turn in a run of milliseconds.
    if (batch % 4 == 3) usleep(1);
  }
}

// The lanes then get small rings, which wake the writer and so the flight recorder much sooner.
void TakeLargeChannels() {
  static std::atomic<int> taken = 0;
  for (int i = 0; i < 3; ++i) {
    std::thread([] {
      nvtxRangePushA("idle");
      ++taken;
      Hang();
    }).detach();
  }
  while (taken < 3) usleep(100);
}

// Odd lanes go from one short thread to the next.
[[noreturn]] void RunThreadLane(int number) {
  for (;;) std::thread(RunBatches, number, number % 2 == 1 ? 8 : kBatches + 1).join();
}

// The child has `number`, and the image that it may execute has the next lane.
[[noreturn]] void RunChild(int number, uint64_t batches, uint64_t ending) {
  RunBatches(number, batches);
  if (ending == 0) exit(0);
  if (ending == 1) _exit(0);
  if (ending == 2) RunBatches(number, kBatches + 1);
  execl(own_arguments[0], own_arguments[0], own_arguments[1], own_arguments[2],
        std::to_string(number + 1).c_str(), nullptr);
  RequirementFailed(__FILE__, __LINE__, "exec");
}

}  // namespace

int main(int argc, char** argv) {
  REQUIRE(argc >= 3);
  own_arguments = arguments = argv;
  void* memory = mmap(nullptr, kLanes * sizeof(Lane), PROT_READ | PROT_WRITE, MAP_SHARED,
                      open(argv[1], O_RDWR | O_CLOEXEC), 0);
  REQUIRE(memory != MAP_FAILED);
  ledger = static_cast<Lane*>(memory);
  if (argc == 4) RunBatches(NumberArgument(3), kBatches + 1);

  std::mt19937_64 random(NumberArgument(2));
  // A child that was forked while another thread set NVTX up would wait for that for ever.
  nvtxRangePushA("whole run");
  if (random() % 4 != 0) TakeLargeChannels();
  for (int number = random() % kThreadLanes; number >= 0; --number) {
    std::thread(RunThreadLane, number).detach();
  }
  for (int number = kThreadLanes + 2 * (random() % 4); number < kLanes; number += 2) {
    usleep(random() % 1000);
    const uint64_t batches = random() % 24, ending = random() % 4;
    if (fork() == 0) RunChild(number, batches, ending);
  }
  Hang();
}
