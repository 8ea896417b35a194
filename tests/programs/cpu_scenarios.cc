// Programs whose use of CPU time is known. Built with -O2 and without frame pointers.
#include <fcntl.h>
#include <pthread.h>
#include <threads.h>

#include <csignal>
#include <thread>
#include <vector>

#include "tests/programs/scenario.h"

OWN_FRAME void ThreeQuarters() { Burn(75); }
OWN_FRAME void OneQuarter() { Burn(25); }
OWN_FRAME void InPlainThread() { Burn(300); }
OWN_FRAME void InMaskedThread() { Burn(300); }
OWN_FRAME void InC11Thread() { Burn(300); }
OWN_FRAME void Computing() { Burn(300); }

volatile sig_atomic_t handled = 0;
OWN_FRAME void InHandler(int /*signal*/) {
  Burn(300);
  handled = 1;
}
// On aarch64 this has no frame, and its return address stays in a register.
OWN_FRAME void InterruptedLeaf() {
  while (handled == 0) {
  }
}
OWN_FRAME void AwaitAlarm() {
  signal(SIGALRM, InHandler);
  ualarm(50'000, 0);
  InterruptedLeaf();
  StayOnStack();
}

namespace {

void Split() {
  for (int i = 0; i < 10; ++i) {
    ThreeQuarters();
    OneQuarter();
  }
}

void Threads() {
  const std::jthread plain([] {
    pthread_setname_np(pthread_self(), "plain-worker");
    InPlainThread();
  });
  thrd_t c11;
  REQUIRE(thrd_create(&c11, [](void*) { return InC11Thread(), 0; }, nullptr) == thrd_success);
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  const std::jthread masked(InMaskedThread);
  thrd_join(c11, nullptr);
}

// 300 ms in user code, then as much in the kernel, then user code again to tempt a wrong guess.
void SystemCalls() {
  Computing();
  std::vector<char> buffer(16 << 20);
  const int zeros = open("/dev/urandom", O_RDONLY);
  const uint64_t start = NowNs(CLOCK_THREAD_CPUTIME_ID);
  while (NowNs(CLOCK_THREAD_CPUTIME_ID) - start < 300'000'000) {
    REQUIRE(read(zeros, buffer.data(), buffer.size()) > 0);
  }
  printf("%lu\n", NowNs(CLOCK_THREAD_CPUTIME_ID) - start);
  OneQuarter();
}

// Threads too short ever to be sampled. Prints the CPU time that they used.
void BriefThreads() {
  uint64_t total = 0;
  for (int i = 0; i < 1000; ++i) {
    std::thread([&] {
      const uint64_t start = NowNs(CLOCK_THREAD_CPUTIME_ID);
      while (NowNs(CLOCK_THREAD_CPUTIME_ID) - start < 300'000) {
      }
      total += NowNs(CLOCK_THREAD_CPUTIME_ID) - start;
    }).join();
  }
  printf("%lu\n", total);
}

}  // namespace

int main(int argc, char** argv) {
  const int status = RunScenario(argc, argv,
                                 {{"split", Split},
                                  {"threads", Threads},
                                  {"in-handler", AwaitAlarm},
                                  {"system-calls", SystemCalls},
                                  {"brief-threads", BriefThreads},
                                  {"burn", [] { Burn(NumberArgument(0)); }}});
  StayOnStack();
  return status;
}
