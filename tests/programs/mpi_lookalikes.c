/* What else defines or looks for MPI's names. Each part is built by itself. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#if defined(TOOL) /* Another profiler, which counts barriers. */
#include <mpi.h>

static int barriers;

int MPI_Barrier(MPI_Comm communicator) {
  ++barriers;
  return PMPI_Barrier(communicator);
}

int MPI_Finalize(void) {
  printf("the tool saw %d barriers\n", barriers);
  return PMPI_Finalize();
}

#elif defined(STUBS) /* A serial stand-in, or with PROFILING an MPI that nobody knows. */
int MPI_Init(int* count, char*** arguments) { return 0; }
int MPI_Barrier(long communicator) { return (int)(communicator >> 32); }
#ifdef PROFILING
int PMPI_Comm_rank(long communicator, int* rank) { return 0; }
#endif

#else /* A program that uses MPI if there is one. As a library, it is called at Run. */
__attribute__((weak)) int MPI_Init(int* count, char*** arguments);
__attribute__((weak)) int MPI_Barrier(long communicator);
__attribute__((weak)) int MPI_Abort(long communicator, int status);

int Run(void) {
  if (MPI_Init == NULL) return -1;
  MPI_Init(NULL, NULL);
  return MPI_Barrier(42L << 32);
}

int main(void) {
  printf("%d %d %d\n", Run(), MPI_Abort != NULL, dlsym(RTLD_DEFAULT, "MPI_Finalize") != NULL);
  return 0;
}
#endif
