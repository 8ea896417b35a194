// Relaxation on a ring of ranks, with a halo exchange and a residual in each step. The arguments
// name its faults.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kRows = 64, kColumns = 512, kSteps = 40, kSweeps = 128, kField = 3 << 20 };

static double grid[kRows + 2][kColumns];
static int argument_count;
static char** arguments;

static int Has(const char* fault) {
  for (int i = 1; i < argument_count; ++i) {
    if (strcmp(arguments[i], fault) == 0) return 1;
  }
  return 0;
}

static void RelaxRow(double* row, int sweeps) {
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    for (int x = 1; x < kColumns; ++x) row[x] = (row[x] + row[x - 1]) / 2 + 1;
  }
}

static void Relax(int sweeps) {
  const int is_triangle = Has("triangle");
#pragma omp parallel for schedule(static)  // fault: triangle
  for (int y = 1; y <= kRows; ++y) RelaxRow(grid[y], is_triangle ? sweeps * y * 2 / kRows : sweeps);
}

static void Refine(long cells) {
  double value = grid[1][1];
  for (long i = 0; i < cells; ++i) value = value * 0.999 + 1;  // fault: refine
  grid[1][1] = value;
}

static void Remesh(long cells) {
  double value = grid[1][2];
  for (long i = 0; i < cells; ++i) value = value * 0.998 + 1;  // fault: rotate
  grid[1][2] = value;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  argument_count = argc;
  arguments = argv;
  int rank = 0, size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  double* field = calloc(kField, sizeof *field);
  double residual = 0;
  const long cells = 6000000;
  for (int step = 0; step < kSteps; ++step) {
    Relax(rank == 0 && Has("quick-first-rank") ? kSweeps / 2 : kSweeps);
    if (Has("refine") && rank == size - 1) Refine(cells);
    if (Has("rotate") && rank == step % size) Remesh(2 * cells);
    if (Has("share")) Remesh(2 * cells / size);
    MPI_Sendrecv(grid[kRows], kColumns, MPI_DOUBLE, (rank + 1) % size, 0, grid[0], kColumns,
                 MPI_DOUBLE, (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(&grid[1][1], &residual, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (!Has("gather-field")) continue;
    MPI_Comm all = MPI_COMM_WORLD;
    MPI_Allreduce(MPI_IN_PLACE, field, kField, MPI_DOUBLE, MPI_SUM, all);  // fault: gather-field
  }
  if (rank == 0) printf("%g\n", residual);
  free(field);
  MPI_Finalize();
}
