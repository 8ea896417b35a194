/* MPI calls whose sizes, peers and tags tests/e2e/test_mpi_calls.py knows. The argument names the
 * scenario. Messages that could be mistaken for each other differ in size. */
#include <glob.h>
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define SCENARIO __attribute__((noinline)) static void
#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "failed at line %d\n", __LINE__), exit(3)))

static int rank;
static char out[1 << 12], in[1 << 12];
static char** arguments;

static void SendAll(void) {
  static char buffer[1 << 12];
  MPI_Buffer_attach(buffer, sizeof buffer);
  MPI_Request r[40];
  MPI_Send(out, 3, MPI_INT, 1, 1, WORLD);
  MPI_Ssend(out, 2, MPI_DOUBLE, 1, 1, WORLD);
  MPI_Bsend(out, 17, MPI_CHAR, 1, 1, WORLD);
  MPI_Barrier(WORLD);
  MPI_Rsend(out, 18, MPI_CHAR, 1, 2, WORLD);
  MPI_Irsend(out, 19, MPI_CHAR, 1, 2, WORLD, &r[0]);
  MPI_Issend(out, 20, MPI_CHAR, 1, 2, WORLD, &r[1]);
  MPI_Ibsend(out, 21, MPI_CHAR, 1, 2, WORLD, &r[2]);
  MPI_Waitall(3, r, MPI_STATUSES_IGNORE);
  for (int i = 0; i < 40; ++i) MPI_Isend(out, 100 + i, MPI_CHAR, 1, 3, WORLD, &r[i]);
  MPI_Request_free(&r[39]);
  MPI_Waitall(40, r, MPI_STATUSES_IGNORE);
  for (int i = 0; i < 4; ++i) MPI_Send(out, 30 + i, MPI_CHAR, 1, 4, WORLD);
  MPI_Send_init(out, 40, MPI_CHAR, 1, 5, WORLD, &r[0]);
  for (int i = 0; i < 3; ++i) {
    MPI_Start(&r[0]);
    MPI_Wait(&r[0], IGNORE);
  }
  MPI_Request_free(&r[0]);
  MPI_Barrier(WORLD);
  MPI_Send(out, 50, MPI_CHAR, 1, 6, WORLD);
}

static void ReceiveAll(void) {
  MPI_Request r[40];
  MPI_Status status;
  int flag = 0, index = 0, count = 0, indices[40];
  MPI_Recv(in, 99, MPI_INT, 0, 1, WORLD, IGNORE);
  MPI_Recv(in, 99, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
  CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == 1);
  MPI_Irecv(in, 99, MPI_CHAR, MPI_ANY_SOURCE, 1, WORLD, &r[0]);
  MPI_Wait(&r[0], IGNORE);

  for (int i = 0; i < 4; ++i) MPI_Irecv(in + 99L * i, 99, MPI_CHAR, 0, 2, WORLD, &r[i]);
  MPI_Barrier(WORLD);
  while (!flag) MPI_Test(&r[3], &flag, IGNORE);
  MPI_Waitany(2, r + 1, &index, IGNORE);
  for (flag = 0; !flag;) MPI_Testany(2, r + 1, &index, &flag, IGNORE);
  for (flag = 0; !flag;) MPI_Testall(4, r, &flag, MPI_STATUSES_IGNORE);

  static char many[40][200];
  for (int i = 0; i < 40; ++i) MPI_Irecv(many[i], 200, MPI_CHAR, 0, 3, WORLD, &r[i]);
  while (count != MPI_UNDEFINED) MPI_Testsome(5, r + 35, &count, indices, MPI_STATUSES_IGNORE);
  for (count = 0; count != MPI_UNDEFINED;)
    MPI_Waitsome(40, r, &count, indices, MPI_STATUSES_IGNORE);

  MPI_Message message;
  MPI_Probe(MPI_ANY_SOURCE, 4, WORLD, IGNORE);
  for (int i = 0; i < 1000; ++i) MPI_Iprobe(0, 4, WORLD, &flag, IGNORE);
  MPI_Recv(in, 99, MPI_CHAR, 0, 4, WORLD, IGNORE);
  MPI_Mprobe(MPI_ANY_SOURCE, 4, WORLD, &message, IGNORE);
  MPI_Recv(in, 99, MPI_CHAR, 0, 4, WORLD, IGNORE);
  MPI_Mrecv(in, 99, MPI_CHAR, &message, IGNORE);
  for (flag = 0; !flag;) MPI_Improbe(0, 4, WORLD, &flag, &message, IGNORE);
  MPI_Imrecv(in, 99, MPI_CHAR, &message, &r[0]);
  MPI_Wait(&r[0], IGNORE);

  MPI_Recv_init(in, 99, MPI_CHAR, MPI_ANY_SOURCE, 5, WORLD, &r[0]);
  for (int i = 0; i < 3; ++i) {
    MPI_Startall(1, r);
    MPI_Wait(&r[0], IGNORE);
    MPI_Wait(&r[0], IGNORE);
  }
  MPI_Request_free(&r[0]);

  MPI_Irecv(in, 99, MPI_CHAR, 0, 6, WORLD, &r[0]);
  MPI_Cancel(&r[0]);
  MPI_Wait(&r[0], IGNORE);
  MPI_Barrier(WORLD);
  MPI_Recv(in, 99, MPI_CHAR, 0, 6, WORLD, IGNORE);
}

SCENARIO Messages(void) {
  rank == 0 ? SendAll() : ReceiveAll();
  MPI_Sendrecv(out, 60 + rank, MPI_CHAR, !rank, 7, in, 99, MPI_CHAR, !rank, 7, WORLD, IGNORE);
  MPI_Sendrecv_replace(in, 70, MPI_CHAR, !rank, 7, MPI_ANY_SOURCE, 7, WORLD, IGNORE);
  MPI_Request request;
  MPI_Send(out, 1, MPI_CHAR, MPI_PROC_NULL, 8, WORLD);
  MPI_Irecv(in, 1, MPI_CHAR, MPI_PROC_NULL, 8, WORLD, &request);
  MPI_Wait(&request, IGNORE);
}

#define BOTH(blocking, immediate, ...)      \
  do {                                      \
    MPI_Request request;                    \
    MPI_##blocking(__VA_ARGS__);            \
    MPI_##immediate(__VA_ARGS__, &request); \
    MPI_Wait(&request, IGNORE);             \
  } while (0)

/* For 3 ranks. Arguments that MPI is to ignore are invalid. */
SCENARIO Collectives(void) {
  const int counts[] = {1, 2, 3}, places[] = {0, 16, 32}, some_empty[] = {1, 0, 1};
  const int own[] = {rank + 1, rank + 1, rank + 1};
  const MPI_Datatype ints[] = {MPI_INT, MPI_INT, MPI_INT};
  MPI_Datatype none = MPI_DATATYPE_NULL, at_root = rank == 1 ? MPI_INT : none;
  MPI_Datatype elsewhere = rank == 1 ? none : MPI_INT;
  void* own_data = rank == 1 ? MPI_IN_PLACE : out;
  const int* root_counts = rank == 1 ? counts : NULL;
  BOTH(Barrier, Ibarrier, WORLD);
  BOTH(Bcast, Ibcast, in, 5, MPI_INT, 1, WORLD);
  BOTH(Reduce, Ireduce, own_data, in, 6, MPI_INT, MPI_SUM, 1, WORLD);
  BOTH(Allreduce, Iallreduce, MPI_IN_PLACE, in, 7, MPI_INT, MPI_SUM, WORLD);
  BOTH(Allreduce, Iallreduce, out, in, 0, MPI_INT, MPI_SUM, WORLD);
  BOTH(Scan, Iscan, out, in, 8, MPI_INT, MPI_SUM, WORLD);
  BOTH(Exscan, Iexscan, out, in, 9, MPI_INT, MPI_SUM, WORLD);
  BOTH(Reduce_scatter, Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
  BOTH(Reduce_scatter, Ireduce_scatter, out, in, some_empty, MPI_INT, MPI_SUM, WORLD);
  BOTH(Reduce_scatter_block, Ireduce_scatter_block, out, in, 4, MPI_INT, MPI_SUM, WORLD);
  BOTH(Gather, Igather, own_data, 2, elsewhere, in, 2, at_root, 1, WORLD);
  BOTH(Gatherv, Igatherv, own_data, rank + 1, elsewhere, in, root_counts, places, at_root, 1,
       WORLD);
  BOTH(Scatter, Iscatter, in, 3, at_root, own_data, 3, elsewhere, 1, WORLD);
  BOTH(Scatterv, Iscatterv, in, root_counts, places, at_root, own_data, rank + 1, elsewhere, 1,
       WORLD);
  BOTH(Allgather, Iallgather, MPI_IN_PLACE, 99, none, in, 4, MPI_INT, WORLD);
  BOTH(Allgatherv, Iallgatherv, MPI_IN_PLACE, 99, none, in, counts, places, MPI_INT, WORLD);
  BOTH(Allgatherv, Iallgatherv, out, some_empty[rank], MPI_INT, in, some_empty, places, MPI_INT,
       WORLD);
  BOTH(Alltoall, Ialltoall, out, 5, MPI_INT, in, 5, MPI_INT, WORLD);
  BOTH(Alltoallv, Ialltoallv, out, own, places, MPI_INT, in, counts, places, MPI_INT, WORLD);
  BOTH(Alltoallw, Ialltoallw, out, own, places, ints, in, counts, places, ints, WORLD);
}

/* Broadcasts `mark` bytes from its first member, and frees it. */
static void Use(MPI_Comm communicator, int mark) {
  if (communicator == MPI_COMM_NULL) return;
  MPI_Bcast(in, mark, MPI_CHAR, 0, communicator);
  MPI_Comm_free(&communicator);
}

/* NOLINTNEXTLINE(misc-unused-parameters) */
static int BarrierOnDelete(MPI_Comm communicator, int key, void* value, void* state) {
  return MPI_Barrier(WORLD);
}

/* For 3 ranks. */
SCENARIO Communicators(void) {
  MPI_Comm made, side, inter;
  MPI_Request request;
  MPI_Group world, pair;
  int key = 0;
  MPI_Comm_dup(WORLD, &made);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, BarrierOnDelete, &key, NULL);
  MPI_Comm_set_attr(made, key, NULL);
  Use(made, 1);
  MPI_Comm_idup(WORLD, &made, &request);
  MPI_Wait(&request, IGNORE);
  Use(made, 2);
  MPI_Comm_group(WORLD, &world);
  MPI_Group_incl(world, 2, (int[]){2, 1}, &pair);
  MPI_Comm_create(WORLD, pair, &made);
  Use(made, 3);
  for (int mark = 4; mark <= 5 && rank != 0; ++mark) {
    MPI_Comm_create_group(WORLD, pair, 0, &made);
    Use(made, mark);
  }
  MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){0}, 0, &made);
  Use(made, 6);

  MPI_Comm_split(WORLD, rank % 2, -rank, &side); /* 2 and 0; 1 */
  MPI_Bcast(in, 7, MPI_CHAR, 0, side);
  MPI_Intercomm_create(side, 0, WORLD, rank == 1 ? 2 : 1, 9, &inter);
  MPI_Bcast(in, 8, MPI_CHAR, (int[]){MPI_ROOT, 1, MPI_PROC_NULL}[rank], inter);
  MPI_Barrier(inter);
  if (rank == 1) MPI_Send(out, 11, MPI_CHAR, 1, 0, inter);
  if (rank == 0) MPI_Recv(in, 99, MPI_CHAR, MPI_ANY_SOURCE, 0, inter, IGNORE);
  MPI_Intercomm_merge(inter, rank != 1, &made);
  Use(made, 9);
  MPI_Bcast(in, 10, MPI_CHAR, 0, MPI_COMM_SELF);
}

/* NOLINTNEXTLINE(misc-unused-parameters) */
static int TalkOnDelete(MPI_Comm communicator, int key, void* value, void* state) {
  MPI_Send(out, 1, MPI_CHAR, !rank, 0, WORLD);
  MPI_Recv(in, 1, MPI_CHAR, MPI_ANY_SOURCE, 0, WORLD, IGNORE);
  return MPI_Barrier(WORLD);
}

/* Rank 0 does in a callback what rank 1 does outside one. */
SCENARIO Callback(void) {
  MPI_Comm own;
  int key = 0;
  MPI_Comm_dup(MPI_COMM_SELF, &own);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, TalkOnDelete, &key, NULL);
  rank == 0 ? MPI_Comm_set_attr(own, key, NULL) : TalkOnDelete(own, key, NULL, NULL);
  MPI_Comm_free(&own);
  MPI_Sendrecv(out, 2, MPI_CHAR, !rank, 0, in, 2, MPI_CHAR, !rank, 0, WORLD, IGNORE);
}

static void* Exchange(void* tag_pointer) {
  const int tag = *(int*)tag_pointer;
  char received[512];
  for (int i = 1; i <= 100; ++i) {
    MPI_Request r[2];
    MPI_Irecv(received, sizeof received, MPI_CHAR, MPI_ANY_SOURCE, tag, WORLD, &r[0]);
    MPI_Isend(out, 100 * tag + i, MPI_CHAR, 0, tag, WORLD, &r[1]);
    MPI_Waitall(2, r, MPI_STATUSES_IGNORE);
  }
  int flag = 0;
  for (int i = 0; i < 1000; ++i) MPI_Iprobe(0, 99, WORLD, &flag, IGNORE);
  return NULL;
}

SCENARIO Threads(void) {
  pthread_t threads[4];
  int tags[] = {0, 1, 2, 3};
  for (int i = 0; i < 4; ++i) pthread_create(&threads[i], NULL, Exchange, &tags[i]);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
}

static void ToSelf(int tag, MPI_Comm communicator) {
  MPI_Sendrecv(out, 1, MPI_CHAR, 0, tag, in, 1, MPI_CHAR, 0, tag, communicator, IGNORE);
}

static jmp_buf escape;
/* NOLINTNEXTLINE(misc-unused-parameters) */
static void Escape(MPI_Comm* communicator, int* error, ...) { longjmp(escape, 1); }

/* Errors return on one communicator, and are fatal anywhere else. */
SCENARIO Errors(void) {
  MPI_Comm lenient;
  MPI_Comm_dup(WORLD, &lenient);
  MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
  ToSelf(1, lenient);
  CHECK(MPI_Send(out, 1, MPI_DATATYPE_NULL, 0, 1, lenient) != MPI_SUCCESS);
  CHECK(MPI_Send(out, 1, MPI_CHAR, 77, 2, lenient) != MPI_SUCCESS);
  CHECK(MPI_Bcast(in, 1, MPI_CHAR, 77, lenient) != MPI_SUCCESS);
  ToSelf(1, lenient);
  ToSelf(2, lenient);

  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(Escape, &handler);
  MPI_Comm_set_errhandler(lenient, handler);
  if (setjmp(escape) == 0) MPI_Send(out, 1, MPI_CHAR, 77, 2, lenient);
  ToSelf(2, lenient);
}

SCENARIO ManyTags(void) {
  MPI_Comm first;
  MPI_Comm_dup(WORLD, &first);
  for (int tag = 0; tag < 32768; ++tag) ToSelf(tag, first);
  ToSelf(0, first);
  ToSelf(0, WORLD);
  MPI_Comm_free(&first);
  ToSelf(0, WORLD);
}

SCENARIO ManyRequests(void) {
  MPI_Request request;
  ToSelf(1, WORLD);
  for (int i = 0; i < 65536; ++i) MPI_Recv_init(in, 1, MPI_CHAR, 0, 0, WORLD, &request);
  MPI_Irecv(in, 1, MPI_CHAR, MPI_ANY_SOURCE, 1, WORLD, &request);
  MPI_Send(out, 1, MPI_CHAR, 0, 1, WORLD);
  MPI_Wait(&request, IGNORE);
  ToSelf(1, WORLD);
}

static double Seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

SCENARIO Spin(void) {
  MPI_Request request;
  MPI_Irecv(in, 1, MPI_CHAR, 0, 0, WORLD, &request);
  int flag = 0;
  long count = 0;
  for (const double end = Seconds() + 0.3; Seconds() < end; ++count) {
    MPI_Test(&request, &flag, IGNORE);
    MPI_Iprobe(0, 1, WORLD, &flag, IGNORE);
  }
  printf("%ld\n", count);
  fflush(stdout);
  while (arguments[2] != NULL) MPI_Test(&request, &flag, IGNORE);
  MPI_Cancel(&request);
  MPI_Wait(&request, IGNORE);
}

enum { kSteps = 5 };
static pthread_barrier_t turn;

static void* PollInSteps(void* unused) {
  MPI_Request none = MPI_REQUEST_NULL;
  for (int step = 0, flag = 0; step < kSteps; ++step) {
    pthread_barrier_wait(&turn);
    for (int i = 0; i < 100; ++i) MPI_Test(&none, &flag, IGNORE);
    pthread_barrier_wait(&turn);
  }
  pause();
  return unused;
}

/* Two threads poll in each step, and one of them is still there at the exit. */
SCENARIO PollingThreads(void) {
  pthread_t thread;
  pthread_barrier_init(&turn, NULL, 2);
  pthread_create(&thread, NULL, PollInSteps, NULL);
  for (int step = 0, flag = 0; step < kSteps; ++step) {
    nvtxRangePushA("step");
    pthread_barrier_wait(&turn);
    for (int i = 0; i < 1000; ++i) MPI_Iprobe(0, 0, WORLD, &flag, IGNORE);
    pthread_barrier_wait(&turn);
    nvtxRangePop();
  }
  if (arguments[2] != NULL) raise(SIGKILL);
  if (fork() == 0) {
    nvtxRangePushA("step");
    exit(0);
  }
  wait(NULL);
}

/* Goes on until a file matches the pattern in the next argument. */
SCENARIO Late(void) {
  MPI_Comm reversed;
  MPI_Request request;
  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  MPI_Irecv(in + 8, 99, MPI_CHAR, rank, 1, reversed, &request);
  int rounds = 0;
  for (int exists = 0; !exists; ++rounds) {
    glob_t files;
    exists = glob(arguments[2], 0, NULL, &files) == 0;
    globfree(&files);
    usleep(10000);
    MPI_Sendrecv(out, 1, MPI_CHAR, rank, 0, in, 1, MPI_CHAR, rank, 0, reversed, IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &exists, 1, MPI_INT, MPI_MIN, reversed);
  }
  MPI_Send(out, 5, MPI_CHAR, rank, 1, reversed);
  MPI_Wait(&request, IGNORE);
  if (rank == 0) printf("%d\n", rounds);
}

/* Leaves requests open, and waits for them until it is killed. */
SCENARIO Hang(void) {
  MPI_Request r[3];
  MPI_Irecv(in, 1, MPI_CHAR, MPI_ANY_SOURCE, 4, WORLD, &r[0]);
  MPI_Send(out, 1, MPI_CHAR, 0, 4, WORLD);
  MPI_Wait(&r[0], IGNORE);
  MPI_Ibarrier(WORLD, &r[0]);
  MPI_Wait(&r[0], IGNORE);
  MPI_Irecv(in, 1, MPI_CHAR, 0, 5, WORLD, &r[0]);
  MPI_Irecv(in + 1, 1, MPI_CHAR, 0, 5, WORLD, &r[1]);
  MPI_Iallreduce(out, in + 8, 1, MPI_INT, MPI_SUM, WORLD, &r[2]);
  MPI_Barrier(WORLD);
  MPI_Waitall(3, r, MPI_STATUSES_IGNORE);
}

static void* FinishAndLeave(void* requests) {
  MPI_Request* r = requests;
  MPI_Send(out, 1, MPI_CHAR, 0, 1, WORLD);
  MPI_Wait(&r[0], IGNORE);
  MPI_Irecv(in + 1, 1, MPI_CHAR, 0, 7, WORLD, &r[0]);
  MPI_Barrier(WORLD);
  return NULL;
}

/* Only receives with tag 7 are left unfinished, one of them by a thread that has ended. */
SCENARIO HangAfterThreads(void) {
  MPI_Request r[3];
  MPI_Irecv(in, 1, MPI_CHAR, 0, 1, WORLD, &r[0]);
  MPI_Irecv(in + 2, 1, MPI_CHAR, 0, 2, WORLD, &r[1]);
  MPI_Cancel(&r[1]);
  MPI_Wait(&r[1], IGNORE);
  MPI_Recv_init(in + 2, 1, MPI_CHAR, MPI_ANY_SOURCE, 7, WORLD, &r[1]);
  MPI_Start(&r[1]);
  MPI_Recv_init(in + 3, 1, MPI_CHAR, 0, 3, WORLD, &r[2]);
  pthread_t thread;
  pthread_create(&thread, NULL, FinishAndLeave, r);
  pthread_join(thread, NULL);
  MPI_Waitall(2, r, MPI_STATUSES_IGNORE);
}

/* Runs the remaining arguments, and then dies. */
SCENARIO Parent(void) {
  if (fork() == 0) _exit(execv(arguments[2], arguments + 2));
  wait(NULL);
  MPI_Barrier(WORLD);
  raise(SIGKILL);
}

/* Prints the nanoseconds that calls take, in the best of many short attempts. */
SCENARIO Cost(void) {
  enum { kRounds = 200 };
  double best[3] = {1, 1, 1};
  for (int attempt = 0; attempt < 2000; ++attempt) {
    MPI_Request r[2];
    int flag = 0;
    double times[4] = {Seconds()};
    for (int i = 0; i < kRounds; ++i) MPI_Iprobe(0, 0, WORLD, &flag, IGNORE);
    times[1] = Seconds();
    for (int i = 0; i < kRounds; ++i) MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD);
    times[2] = Seconds();
    for (int i = 0; i < kRounds; ++i) {
      MPI_Irecv(in, 1, MPI_INT, 0, 0, WORLD, &r[0]);
      MPI_Isend(out, 1, MPI_INT, 0, 0, WORLD, &r[1]);
      MPI_Waitall(2, r, MPI_STATUSES_IGNORE);
    }
    times[3] = Seconds();
    for (int i = 0; i < 3; ++i) {
      if (times[i + 1] - times[i] < best[i]) best[i] = times[i + 1] - times[i];
    }
  }
  printf("Iprobe %.0f, Allreduce %.0f, Irecv + Isend + Waitall %.0f\n", best[0] * 1e9 / kRounds,
         best[1] * 1e9 / kRounds, best[2] * 1e9 / kRounds);
}

#if MPI_VERSION >= 4
SCENARIO Session(void) {
  MPI_Session session;
  MPI_Group group;
  MPI_Comm all;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_RETURN, &all);
  MPI_Comm_rank(all, &rank);
  CHECK(MPI_Barrier(all) == MPI_SUCCESS);
  MPI_Sendrecv_replace(in, 3, MPI_CHAR, !rank, 0, !rank, 0, all, IGNORE);
  MPI_Comm_free(&all);
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
}
#endif

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } kScenarios[] = {{"messages", Messages},
                    {"collectives", Collectives},
                    {"communicators", Communicators},
                    {"callback", Callback},
                    {"threads", Threads},
                    {"errors", Errors},
                    {"many-tags", ManyTags},
                    {"many-requests", ManyRequests},
                    {"spin", Spin},
                    {"polling-threads", PollingThreads},
                    {"late", Late},
                    {"hang", Hang},
                    {"hang-after-threads", HangAfterThreads},
                    {"parent", Parent},
                    {"cost", Cost}};
  CHECK(argc > 1);
  arguments = argv;
#if MPI_VERSION >= 4
  if (strcmp(argv[1], "session") == 0) {
    Session();
    return 0;
  }
#endif
  const int wanted = strstr(argv[1], "threads") != NULL ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided = 0;
  MPI_Init_thread(NULL, NULL, wanted, &provided);
  CHECK(provided >= wanted);
  MPI_Comm_rank(WORLD, &rank);
  for (size_t i = 0; i < sizeof kScenarios / sizeof *kScenarios; ++i) {
    if (strcmp(argv[1], kScenarios[i].name) == 0) kScenarios[i].run();
  }
  MPI_Finalize();
#if MPI_VERSION >= 4
  MPI_Session session;
  if (strcmp(argv[1], "late-session") == 0 &&
      MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session) == MPI_SUCCESS) {
    MPI_Session_finalize(&session);
  }
#endif
  return 0;
}
