#pragma once

#include <time.h>

/* Uses CPU time until the thread has had so much. */
static inline void BurnUntil(long nanoseconds) {
  for (struct timespec used = {0}; used.tv_sec == 0 && used.tv_nsec < nanoseconds;) {
    for (volatile int i = 0; i < 1000000; ++i) continue;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  }
}
