#pragma once

#include <time.h>

static inline double ThreadCpuSeconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// Uses CPU time in the function that it is written in.
#define SPIN(seconds)                                                                \
  for (const double end = ThreadCpuSeconds() + (seconds); ThreadCpuSeconds() < end;) \
    for (volatile int i = 0; i < 100000; ++i) {                                      \
    }
