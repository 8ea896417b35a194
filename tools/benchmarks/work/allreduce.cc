// allreduce ROUNDS [PAUSE_MS]: one rank sums a number with itself, which takes MPI next to no time.
#include <mpi.h>
#include <unistd.h>

#include <string>

#include "tools/benchmarks/work/stopwatch.h"

int main(int count, char** words) {
  MPI_Init(&count, &words);
  const long rounds = count > 1 ? std::stol(words[1]) : 1;
  if (count > 2) usleep(1000 * std::stol(words[2]));
  double part = 1, sum = 0;
  const bench::Stopwatch stopwatch;
  for (long round = 0; round < rounds; ++round) {
    MPI_Allreduce(&part, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  stopwatch.Print(rounds);
  MPI_Finalize();
}
