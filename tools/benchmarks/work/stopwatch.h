// Times a loop from inside its process, so that no profiler's start or end is counted.
#pragma once

#include <cstdint>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <string>

namespace bench {

inline int64_t Now(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
}

// Not getrusage's, which starts at that of the process that forked this one.
inline long PeakBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  long kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

class Stopwatch {
 public:
  // `workers_cpu_ns` is of the threads that ran the loop besides this one.
  void Print(int64_t rounds, int64_t workers_cpu_ns = 0) const {
    const int64_t wall = Now(CLOCK_MONOTONIC) - wall_;
    const int64_t own = Now(CLOCK_THREAD_CPUTIME_ID) - thread_ + workers_cpu_ns;
    const int64_t others = Now(CLOCK_PROCESS_CPUTIME_ID) - process_ - own;
    std::printf(
        "{\"ns\": %.2f, \"cpu_ns\": %.2f, \"other_threads_ns\": %.2f, \"peak_bytes\": %ld}\n",
        static_cast<double>(wall) / static_cast<double>(rounds),
        static_cast<double>(own) / static_cast<double>(rounds),
        static_cast<double>(others) / static_cast<double>(rounds), PeakBytes());
    std::fflush(stdout);
  }

 private:
  int64_t process_ = Now(CLOCK_PROCESS_CPUTIME_ID), thread_ = Now(CLOCK_THREAD_CPUTIME_ID);
  int64_t wall_ = Now(CLOCK_MONOTONIC);
};

}  // namespace bench
