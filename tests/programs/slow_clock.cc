// Computes for 1.5 s, and then for as long again with a clock that makes each sample expensive.
#include <sys/syscall.h>

#include "tests/programs/scenario.h"

namespace {

thread_local volatile bool clock_is_slow = false;

uint64_t KernelNs(clockid_t clock, timespec* time) {
  REQUIRE(syscall(SYS_clock_gettime, clock, time) == 0);
  return time->tv_sec * uint64_t{1'000'000'000} + time->tv_nsec;
}

OWN_FRAME void Early() { Burn(1500); }
OWN_FRAME void Late() { Burn(1500); }

}  // namespace

// The library's calls come here too. Only its handler reads this clock on the main thread.
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* time) noexcept {
  if (clock_is_slow && clock == CLOCK_MONOTONIC) {
    for (const uint64_t end = KernelNs(clock, time) + 100'000; KernelNs(clock, time) < end;) {
    }
  }
  return static_cast<int>(syscall(SYS_clock_gettime, clock, time));
}

int main() {
  Early();
  clock_is_slow = true;
  Late();
  clock_is_slow = false;
}
