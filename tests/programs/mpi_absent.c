// The last rank never joins the third reduction: it spins or sleeps, as the argument says.
#include <mpi.h>
#include <string.h>
#include <unistd.h>

__attribute__((noinline)) static void load_batch(int spins) {
  for (;;) {
    if (!spins) pause();
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank, size, sum;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int step = 1; step <= 3; ++step) {
    if (step == 3 && rank == size - 1) load_batch(strcmp(argv[1], "spin") == 0);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);  // reduce
  }
  MPI_Finalize();
}
