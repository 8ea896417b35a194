#include "tests/replay/clock.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <ctime>

namespace gpuprof::replay {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr int64_t kLeadIn = 1'000'000;

// No constructors: a preloaded library reads the clock before they run.
constinit std::atomic<int64_t> monotonic = 0;
constinit int64_t realtime_ahead_by = 0;
constinit int64_t recorded_to_monotonic = 0;
constinit bool keeps_pace = false;
constinit int64_t kernel_ahead_by = 0;

int64_t KernelTime(clockid_t clock) {
  timespec now{};
  syscall(SYS_clock_gettime, clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

// The first reading comes before the process has a second thread.
int64_t Monotonic() {
  if (monotonic == 0) {
    realtime_ahead_by = KernelTime(CLOCK_REALTIME) - KernelTime(CLOCK_MONOTONIC);
    monotonic = KernelTime(CLOCK_MONOTONIC);
  }
  return monotonic;
}

}  // namespace

void StartClockAt(int64_t recorded_time) {
  recorded_to_monotonic = Monotonic() + kLeadIn - recorded_time;
}

int64_t ToMonotonic(int64_t recorded_time) { return recorded_time + recorded_to_monotonic; }

void KeepPace() { keeps_pace = true; }

void AdvanceClockTo(int64_t recorded_time) {
  monotonic = ToMonotonic(recorded_time);
  if (!keeps_pace) return;
  if (kernel_ahead_by == 0) kernel_ahead_by = KernelTime(CLOCK_MONOTONIC) - monotonic;
  const int64_t early = monotonic + kernel_ahead_by - KernelTime(CLOCK_MONOTONIC);
  const timespec pause{early / kSecond, early % kSecond};
  if (early > kLeadIn) nanosleep(&pause, nullptr);
}

extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  int64_t now = Monotonic();
  switch (clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_COARSE:
      now += realtime_ahead_by;
      break;
    case CLOCK_MONOTONIC:
    case CLOCK_MONOTONIC_COARSE:
    case CLOCK_MONOTONIC_RAW:
      break;
    default:
      return static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  }
  *time = {now / kSecond, now % kSecond};
  return 0;
}

}  // namespace gpuprof::replay
