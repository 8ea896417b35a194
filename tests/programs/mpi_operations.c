/* One-sided calls, files, and neighbourhood and persistent collectives, whose sizes and delays
 * tests/e2e/test_mpi_operations.py knows. The argument names the scenario. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#if MPI_VERSION >= 4
#define PERSISTENT(name) MPI_##name##_init
#else
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#endif

#define WORLD MPI_COMM_WORLD
#define NO_INFO MPI_INFO_NULL
#define IGNORE MPI_STATUS_IGNORE
#define SCENARIO __attribute__((noinline)) static void
#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "failed at line %d\n", __LINE__), exit(3)))
#define AWAITED(call, ...)       \
  do {                           \
    MPI_Request request;         \
    call(__VA_ARGS__, &request); \
    MPI_Wait(&request, IGNORE);  \
  } while (0)

enum { kInts = 1 << 18 };
static int rank, out[kInts], in[kInts];
static char** arguments;

static MPI_Group GroupOf(int member) {
  MPI_Group world, one;
  MPI_Comm_group(WORLD, &world);
  MPI_Group_incl(world, 1, &member, &one);
  return one;
}

static MPI_Win NewWindow(MPI_Comm communicator) {
  MPI_Win window;
  int* memory = NULL;
  MPI_Win_allocate(4096, sizeof(int), NO_INFO, communicator, (void*)&memory, &window);
  return window;
}

/* For 2 ranks. The window numbers them the other way round, so the other's place is `rank`. */
SCENARIO OneSided(void) {
  MPI_Comm reversed;
  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  MPI_Win window = NewWindow(reversed);
  out[0] = 40 + rank;
  MPI_Win_fence(0, window);
  MPI_Put(out, 1 + rank, MPI_INT, rank, 0, 1 + rank, MPI_INT, window);
  MPI_Put(out, 9, MPI_INT, MPI_PROC_NULL, 0, 9, MPI_INT, window);
  MPI_Win_fence(0, window);
  MPI_Get(in, 3, MPI_INT, rank, 0, 3, MPI_INT, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  CHECK(in[0] == 40 + rank);

  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
  MPI_Accumulate(out, 4, MPI_INT, rank, 8, 4, MPI_INT, MPI_SUM, window);
  MPI_Get_accumulate(out, 0, MPI_INT, in, 5, MPI_INT, rank, 16, 5, MPI_INT, MPI_NO_OP, window);
  MPI_Win_flush(rank, window);
  MPI_Fetch_and_op(out, in, MPI_INT, rank, 24, MPI_SUM, window);
  MPI_Compare_and_swap(out, out + 2, in + 2, MPI_LONG, rank, 32, window);
  MPI_Win_unlock(rank, window);
  MPI_Barrier(WORLD);
  MPI_Win_lock_all(0, window);
  AWAITED(MPI_Rput, out, 6, MPI_INT, rank, 40, 6, MPI_INT, window);
  AWAITED(MPI_Rget_accumulate, out, 7, MPI_INT, in, 7, MPI_INT, rank, 48, 7, MPI_INT, MPI_SUM,
          window);
  MPI_Win_unlock_all(window);
  MPI_Barrier(WORLD);

  MPI_Win_post(GroupOf(!rank), 0, window);
  MPI_Win_start(GroupOf(!rank), 0, window);
  MPI_Win_complete(window);
  for (int done = 0; !done;) MPI_Win_test(window, &done);
  MPI_Win_free(&window);
}

/* For 2 ranks, with the path of a new file. */
SCENARIO Files(void) {
  MPI_File file;
  const MPI_Offset own = 400L * rank;
  /* As a program looks for its checkpoint. */
  CHECK(MPI_File_open(WORLD, arguments[2], MPI_MODE_RDONLY, NO_INFO, &file) != 0);
  MPI_Barrier(WORLD);
  CHECK(MPI_File_open(WORLD, arguments[2], MPI_MODE_CREATE | MPI_MODE_RDWR, NO_INFO, &file) == 0);
  MPI_File_set_size(file, 1000);
  MPI_File_write_ordered(file, out, 1, MPI_INT, IGNORE);
  MPI_File_write_at(file, own + 8, out, 2, MPI_INT, IGNORE);
  MPI_File_write_at_all(file, own + 16, out, 3, MPI_INT, IGNORE);
  AWAITED(MPI_File_iwrite_at, file, own + 32, out, 4, MPI_INT);
  MPI_File_write_at_all_begin(file, own + 64, out, 5, MPI_INT);
  MPI_File_write_at_all_end(file, out, IGNORE);
  MPI_File_sync(file);
  MPI_File_read_at(file, 976, in, 99, MPI_INT, IGNORE); /* Only 6 are left. */
  MPI_File_read_all(file, in, 7, MPI_INT, IGNORE);
#ifdef OPEN_MPI /* Its ROMIO has no non-blocking collectives. */
  AWAITED(MPI_File_iread_at, file, own, in, 8, MPI_INT);
#else
  AWAITED(MPI_File_iread_at_all, file, own, in, 8, MPI_INT);
#endif
  MPI_File_read_at_all_begin(file, own, in, 9, MPI_INT);
  MPI_File_read_at_all_end(file, in, IGNORE);
  MPI_Offset position = 0;
  MPI_File_get_position_shared(file, &position);
  MPI_File_close(&file);
}

/* For 3 ranks. */
SCENARIO Collectives(void) {
  MPI_Comm line, ring;
  MPI_Cart_create(WORLD, 1, (int[]){3}, (int[]){0}, 0, &line);
  MPI_Neighbor_allgather(out, 2, MPI_INT, in, 2, MPI_INT, line);
  const int places[] = {0, 16}, rightwards[] = {0, 3}, from_left[] = {3, 0};
  AWAITED(MPI_Ineighbor_alltoallv, out, rightwards, places, MPI_INT, in, from_left, places, MPI_INT,
          line);
  const int next = (rank + 1) % 3, previous = (rank + 2) % 3, weights[] = {1, 1};
  MPI_Dist_graph_create_adjacent(WORLD, 2, (int[]){next, next}, weights, 2,
                                 (int[]){previous, previous}, weights, NO_INFO, 0, &ring);
  MPI_Request r[3];
  PERSISTENT(Neighbor_alltoall)(out, 5, MPI_INT, in, 5, MPI_INT, ring, NO_INFO, &r[0]);
  PERSISTENT(Allreduce)(out, in + 100, 7, MPI_INT, MPI_SUM, WORLD, NO_INFO, &r[1]);
  PERSISTENT(Bcast)(in + 200, 9, MPI_INT, 2, WORLD, NO_INFO, &r[2]);
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < 3; ++i) MPI_Start(&r[i]);
    MPI_Waitall(3, r, MPI_STATUSES_IGNORE);
  }
  for (int i = 0; i < 3; ++i) MPI_Request_free(&r[i]);
}

#if MPI_VERSION >= 4
SCENARIO Partitions(void) {
  MPI_Request request;
  rank == 0 ? MPI_Psend_init(out, 4, 5, MPI_INT, 1, 3, WORLD, NO_INFO, &request)
            : MPI_Precv_init(in, 2, 10, MPI_INT, 0, 3, WORLD, NO_INFO, &request);
  for (int round = 0; round < 2; ++round) {
    MPI_Start(&request);
    if (rank == 0) MPI_Pready_range(0, 2, request);
    if (rank == 0) MPI_Pready(3, request);
    MPI_Wait(&request, IGNORE);
  }
  MPI_Request_free(&request);
}
#endif

static void Note(const char* way, const char* moment) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  FILE* log = fopen(arguments[2], "a");
  fprintf(log, "%s %s %lld\n", way, moment, now.tv_sec * 1000000000LL + now.tv_nsec);
  fclose(log);
}

__attribute__((noinline)) static void Dawdle(void) {
  usleep(100000);
  __asm__ volatile("");
}

/* Rank 0 does `waiting` while rank 1 is late with `late`. Both note the times around them. */
#define PLANT(way, waiting, late) \
  do {                            \
    MPI_Barrier(WORLD);           \
    if (rank == 0) {              \
      Note(way, "from");          \
      waiting;                    \
      Note(way, "to");            \
    } else {                      \
      Dawdle();                   \
      Note(way, "arrives");       \
      late;                       \
      Note(way, "arrived");       \
    }                             \
  } while (0)

static void PutAfterFence(MPI_Win window) {
  MPI_Win_fence(0, window);
  MPI_Put(out, 1, MPI_INT, !rank, 0, 1, MPI_INT, window);
}

static void Expose(MPI_Win window) {
  MPI_Win_post(GroupOf(1), 0, window);
  MPI_Win_wait(window);
}

static void Access(MPI_Win window) {
  MPI_Win_start(GroupOf(0), 0, window);
  MPI_Win_complete(window);
}

static void PutUnderLock(MPI_Win window) {
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
  MPI_Put(out, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
  MPI_Win_flush(0, window);
}

static void SpinForMessage(void) {
  MPI_Request request;
  MPI_Irecv(in, 1, MPI_INT, 1, 0, WORLD, &request);
  for (int done = 0; !done;) MPI_Test(&request, &done, IGNORE);
}

static void SleepForMessage(void) {
  for (int found = 0; MPI_Iprobe(1, 0, WORLD, &found, IGNORE), !found;) usleep(2000);
  MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, IGNORE);
}

/* For 2 ranks, with the path of a log. */
SCENARIO Waits(void) {
  MPI_Win window = NewWindow(WORLD);
  PutAfterFence(window);
  PLANT("fence", MPI_Win_fence(MPI_MODE_NOSUCCEED, window),
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window));
  PLANT("epoch", Expose(window), Access(window));
  MPI_Barrier(WORLD);
  if (rank == 1) PutUnderLock(window);
  PLANT("lock", PutUnderLock(window), MPI_Win_unlock(0, window));
  if (rank == 0) MPI_Win_unlock(0, window);
  for (int i = 0; i < 3; ++i) {
    PLANT("spin", SpinForMessage(), MPI_Send(out, 1, MPI_INT, 0, 0, WORLD));
    PLANT("sleep", SleepForMessage(), MPI_Send(out, 1, MPI_INT, 0, 0, WORLD));
  }
  MPI_Win_free(&window);
}

/* For 3 ranks. Rank 2 keeps a lock that rank 0 wants, and never accesses rank 1. */
SCENARIO Hang(void) {
  MPI_Win locked = NewWindow(WORLD), exposed = NewWindow(WORLD);
  if (rank == 2) PutUnderLock(locked);
  MPI_Barrier(WORLD);
  if (rank == 0) PutUnderLock(locked);
  if (rank == 1) MPI_Win_post(GroupOf(2), 0, exposed);
  if (rank == 1) MPI_Win_wait(exposed);
  MPI_Barrier(WORLD);
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } kScenarios[] = {{"one-sided", OneSided},    {"files", Files}, {"collectives", Collectives},
#if MPI_VERSION >= 4
                    {"partitions", Partitions},
#endif
                    {"waits", Waits},           {"hang", Hang}};
  CHECK(argc > 1);
  arguments = argv;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(WORLD, &rank);
  for (size_t i = 0; i < sizeof kScenarios / sizeof *kScenarios; ++i) {
    if (strcmp(argv[1], kScenarios[i].name) == 0) kScenarios[i].run();
  }
  MPI_Finalize();
  return 0;
}
