/* "spin" and "sleep" make the last rank late for three collectives, and it prints by how much.
 * "barriers" meets often, and marks the true time on the way. SKEW="offset origin drift" makes the
 * process's clocks read the true time t as t + offset + (t - origin) * drift, in seconds. */
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long long TrueNs(clockid_t clock) {
  struct timespec time = {0};
  syscall(SYS_clock_gettime, clock, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int clock_gettime(clockid_t clock, struct timespec* time) {
  char* skew = getenv("SKEW");
  if (skew == NULL || (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME)) {
    return (int)syscall(SYS_clock_gettime, clock, time);
  }
  const double offset = strtod(skew, &skew), origin = strtod(skew, &skew);
  const double error =
      offset + ((double)TrueNs(CLOCK_MONOTONIC) / 1e9 - origin) * strtod(skew, NULL);
  const long long ns = TrueNs(clock) + (long long)(error * 1e9);
  *time = (struct timespec){ns / 1000000000, ns % 1000000000};
  return 0;
}

#define SPIN(ms)                                                                                   \
  for (long long end = TrueNs(CLOCK_MONOTONIC) + (ms) * 1000000LL; TrueNs(CLOCK_MONOTONIC) < end;) \
    for (int turn = 0; turn < 100000; ++turn) __asm__ volatile("")

__attribute__((noinline)) void CommonWork(void) { SPIN(200); }
__attribute__((noinline)) void SlowSpin(void) { SPIN(150); }
__attribute__((noinline)) void SlowSleep(void) {
  usleep(150000);
  __asm__ volatile("");
}

static void MarkTrueTime(void) {
  char text[32];
  snprintf(text, sizeof text, "%lld", TrueNs(CLOCK_MONOTONIC));
  nvtxMarkA(text);
}

static void MeetOften(void) {
  for (int i = 0; i < 500; ++i) {
    SPIN(1);
    for (int j = 0; j < 3; ++j) MPI_Barrier(MPI_COMM_WORLD);
    MarkTrueTime();
    MarkTrueTime();
  }
}

static void BeLate(void (*slow)(void)) {
  int rank = 0, size = 0, sum = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  long long delay = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 0; i < 3; ++i) {
    CommonWork();
    const long long start = TrueNs(CLOCK_MONOTONIC);
    if (rank == size - 1) slow();
    delay += TrueNs(CLOCK_MONOTONIC) - start;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  }
  if (rank == size - 1) printf("%lld\n", delay);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (strcmp(argv[1], "barriers") == 0) {
    MeetOften();
  } else {
    BeLate(strcmp(argv[1], "spin") == 0 ? SlowSpin : SlowSleep);
  }
  MPI_Finalize();
  return 0;
}
