/* Each rank emits ranges named after the rank that MPI says it has. "abort" then calls MPI_Abort,
 * and "no-finalize" leaves without MPI_Finalize. With "spawn", the job starts two more. */
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  char name[32];
  snprintf(name, sizeof name, "rank %d", rank);
  for (int i = 0; i < 1000; ++i) {
    nvtxRangePushA(name);
    nvtxRangePop();
  }
  MPI_Barrier(MPI_COMM_WORLD);
  const char* ending = argc > 1 ? argv[1] : "";
  if (strcmp(ending, "no-finalize") == 0) return 0;
  if (strcmp(ending, "abort") == 0 && rank == 0) MPI_Abort(MPI_COMM_WORLD, 7);
  MPI_Comm other = MPI_COMM_NULL;
  MPI_Comm_get_parent(&other);
  if (strcmp(ending, "spawn") == 0) {
    MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other,
                   MPI_ERRCODES_IGNORE);
  }
  if (other != MPI_COMM_NULL) MPI_Comm_disconnect(&other);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
