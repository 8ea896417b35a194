#include "inject/sampler/cpu_timers.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/auxv.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "collector/base/clock.h"
#include "collector/base/system.h"
#include "collector/format/file.h"
#include "inject/sampler/sample_signal.h"

namespace gpuprof {

int StartCpuTimer(pid_t tid, uint64_t period_ns) {
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kSampleSignal;
  event.sigev_value.sival_int = kTimerCookie;
  event._sigev_un._tid = tid;
  int timer = 0;
  if (const long error = Syscall(SYS_timer_create, CpuClockOf(tid), &event, &timer)) return error;
  SetCpuTimerPeriod(timer, period_ns);
  return timer;
}

void SetCpuTimerPeriod(int timer, uint64_t period_ns) {
  const itimerspec periods{ToTimespec(period_ns), ToTimespec(period_ns)};
  Syscall(SYS_timer_settime, timer, 0, &periods, nullptr);
}

bool CpuTimersSpareSystemCalls() {
  utsname system{};
  Syscall(SYS_uname, &system);
  char* rest = nullptr;
  const long major = std::strtol(system.release, &rest, 10);
  const long minor = *rest == '.' ? std::strtol(rest + 1, nullptr, 10) : 0;
  return major > 5 || (major == 5 && minor >= arch::kLinux5WithTimersInTaskWork);
}

void StopCpuTimer(int timer) { Syscall(SYS_timer_delete, timer); }

void* StartPerfClock(pid_t tid, uint64_t period_ns) {
  perf_event_attr attributes{};
  attributes.size = sizeof attributes;
  attributes.type = PERF_TYPE_SOFTWARE;
  attributes.config = PERF_COUNT_SW_TASK_CLOCK;
  attributes.sample_period = period_ns;
  attributes.exclude_kernel = 1;
  attributes.exclude_hv = 1;
  const long opened = Syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
  if (opened < 0) errno = static_cast<int>(-opened);
  const format::File event(opened < 0 ? -1 : static_cast<int>(opened));
  const f_owner_ex owner{F_OWNER_TID, tid};
  if (!event || fcntl(event.Get(), F_SETOWN_EX, &owner) != 0 ||
      fcntl(event.Get(), F_SETSIG, kSampleSignal) != 0 ||
      fcntl(event.Get(), F_SETFL, O_ASYNC) != 0) {
    return nullptr;
  }
  // The mapping keeps the event alive without a descriptor. Neither fork nor exec inherits it.
  void* page = mmap(nullptr, getauxval(AT_PAGESZ), PROT_READ, MAP_SHARED, event.Get(), 0);
  return page == MAP_FAILED ? nullptr : page;
}

void StopPerfClock(void* page) { Syscall(SYS_munmap, page, getauxval(AT_PAGESZ)); }

// An interrupt is the longest gap between two readings of the clock, in a stretch that must have
// one. The signal stays pending on this thread, which blocks it: to accept it might take one of the
// program's instead.
uint64_t MeasureInterrupt() {
  constexpr uint64_t kPeriod = 200'000, kStretch = kPeriod + kPeriod / 4;
  constexpr int kMostReadings =
      30'000;  // A preload such as libfaketime may have stopped the clock.
  void* page = StartPerfClock(ThreadId(), kPeriod);
  if (page == nullptr) return 0;
  std::array<uint64_t, 11> gaps{};
  uint64_t now = MonotonicNs();
  for (uint64_t& longest : gaps) {
    const uint64_t end = now + kStretch;
    for (int readings = 0; now < end && readings < kMostReadings; ++readings) {
      const uint64_t before = std::exchange(now, MonotonicNs());
      longest = std::max(longest, now - before);
    }
  }
  StopPerfClock(page);
  std::ranges::sort(gaps);
  return gaps[gaps.size() / 2];
}

}  // namespace gpuprof
