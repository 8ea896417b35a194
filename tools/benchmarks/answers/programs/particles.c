// A chain of particles under a moving laser. Those in the beam need shorter time steps.
// Each rank moves its share, and then all get the new positions.

#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { kParticles = 16384, kSteps = 288, kStepsPerSweep = 24, kBeamWidth = 2048 };
enum { kHotSubsteps = 128, kStepsPerFrame = 120 };

static double position[kParticles], velocity[kParticles], shares[kParticles];
static int rank, ranks, share;
static bool in_blocks;

static bool has(char** words, const char* fault) {
  while (*++words)
    if (strcmp(*words, fault) == 0) return true;
  return false;
}

static int particle_of(int owner, int slot) {
  return in_blocks ? owner * share + slot : slot * ranks + owner;
}

static double integrate(int i, int substeps) {
  const double rest = (position[(i + 1) % kParticles] + position[i ? i - 1 : kParticles - 1]) / 2;
  const double dt = 0.01 / substeps;
  double x = position[i], v = velocity[i];
  for (int k = 0; k < substeps; ++k) {  // fault: block_split
    v += dt * sin(rest - x);            // fault: block_split
    x += dt * v;                        // fault: block_split
  }
  velocity[i] = v;
  return x;
}

static void advance(int step) {
  const int beam = step % kStepsPerSweep * kParticles / kStepsPerSweep;
  for (int slot = 0; slot < share; ++slot) {
    const int i = particle_of(rank, slot);
    const int substeps = (i - beam + kParticles) % kParticles < kBeamWidth ? kHotSubsteps : 1;
    shares[rank * share + slot] = integrate(i, substeps);  // fault: block_split
  }
}

static void exchange_singly(MPI_Comm world) {
  for (int shift = 1; shift < ranks; ++shift) {
    const int to = (rank + shift) % ranks, from = (rank - shift + ranks) % ranks;
    for (int slot = 0; slot < share; ++slot) {
      double *out = &shares[rank * share + slot], *in = &shares[from * share + slot];
      MPI_Request sent;
      MPI_Isend(out, 1, MPI_DOUBLE, to, 0, world, &sent);              // fault: single_sends
      MPI_Recv(in, 1, MPI_DOUBLE, from, 0, world, MPI_STATUS_IGNORE);  // fault: single_sends
      MPI_Wait(&sent, MPI_STATUS_IGNORE);                              // fault: single_sends
    }
  }
}

static void unpack(void) {
  for (int owner = 0; owner < ranks; ++owner)
    for (int slot = 0; slot < share; ++slot)
      position[particle_of(owner, slot)] = shares[owner * share + slot];
}

static void write_frame(FILE* file, int step) {
  fseek(file, 0, SEEK_SET);
  fprintf(file, "%d\nstep %d\n", kParticles, step);
  for (int i = 0; i < kParticles; ++i)
    fprintf(file, "Ar %d %.12e\n", i, position[i]);  // fault: every_frame
  fflush(file);                                      // fault: every_frame
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  share = kParticles / ranks;
  in_blocks = has(argv, "block_split");
  const bool singly = has(argv, "single_sends");
  const int steps_per_frame = has(argv, "every_frame") ? 1 : kStepsPerFrame;
  FILE* frames = rank == 0 ? tmpfile() : NULL;
  for (int i = 0; i < kParticles; ++i) position[i] = 0.3 * sin(i);

  for (int step = 0; step < kSteps; ++step) {
    advance(step);  // fault: block_split
    if (singly)
      exchange_singly(MPI_COMM_WORLD);  // fault: single_sends
    else
      MPI_Allgather(MPI_IN_PLACE, 0, MPI_DOUBLE, shares, share, MPI_DOUBLE, MPI_COMM_WORLD);
    unpack();
    if (frames && step % steps_per_frame == 0) write_frame(frames, step);  // fault: every_frame
  }
  if (rank == 0) printf("%.9f\n", position[1]);
  MPI_Finalize();
}
