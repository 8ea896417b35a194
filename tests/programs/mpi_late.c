/* "spin" and "sleep" make the last rank late for three collectives, and it prints by how much.
 * "halo" does the same with messages alone, and "stream" only sends from the first rank to the
 * others. "uneven" gives each rank more work than the one before, and prints each one's timers.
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

static void BeLate(int rank, int size, void (*slow)(void)) {
  int sum = 0;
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

/* The work overlaps the exchange, so that a rank's last call before a late send does not wait. */
static void TradeHalos(int rank, int size) {
  long long delay = 0;
  for (int step = 0; step < 6; ++step) {
    int sent = 0, received[2];
    MPI_Request requests[4];
    MPI_Status statuses[4];
    for (int side = 0; side < 2; ++side) {
      const int peer = (rank + size - 1 + 2 * side) % size;
      MPI_Irecv(&received[side], 1, MPI_INT, peer, side, MPI_COMM_WORLD, &requests[side]);
      MPI_Isend(&sent, 1, MPI_INT, peer, !side, MPI_COMM_WORLD, &requests[2 + side]);
    }
    const long long start = TrueNs(CLOCK_MONOTONIC);
    /* The first steps set up the connections, and no one waits for the last. */
    if (rank == size - 1 && step >= 2 && step < 5) SlowSleep();
    delay += TrueNs(CLOCK_MONOTONIC) - start;
    MPI_Waitall(4, requests, statuses);
  }
  if (rank == size - 1) printf("%lld\n", delay);
}

static void Stream(int rank, int size) {
  int value = 0;
  for (int i = 0; i < 3; ++i) {
    if (rank == 0) SlowSleep();
    for (int peer = 1; rank == 0 && peer < size; ++peer) {
      MPI_Send(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
    }
    if (rank != 0) MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

static void WorkUnevenly(int rank, int size) {
  const long long begin = TrueNs(CLOCK_MONOTONIC);
  long long useful = 0;
  for (int step = 0; step < 6; ++step) {
    const long long start = TrueNs(CLOCK_MONOTONIC);
    /* In every third step the order is reversed, which no better balance would mend. */
    usleep(30000 * (step % 3 == 2 ? size - rank : 1 + rank));
    useful += TrueNs(CLOCK_MONOTONIC) - start;
    MPI_Barrier(MPI_COMM_WORLD);
  }
  printf("%d %lld %lld\n", rank, useful, TrueNs(CLOCK_MONOTONIC) - begin);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0, size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  /* Nothing is written until exit, so that printing is in no one's time. */
  static char buffer[256];
  setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
  if (strcmp(argv[1], "barriers") == 0) {
    MeetOften();
  } else if (strcmp(argv[1], "halo") == 0) {
    TradeHalos(rank, size);
  } else if (strcmp(argv[1], "stream") == 0) {
    Stream(rank, size);
  } else if (strcmp(argv[1], "uneven") == 0) {
    WorkUnevenly(rank, size);
  } else {
    BeLate(rank, size, strcmp(argv[1], "spin") == 0 ? SlowSpin : SlowSleep);
  }
  MPI_Finalize();
  return 0;
}
