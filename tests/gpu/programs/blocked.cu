// Runs 100 kernels, says so, and then waits for a kernel that outlasts any test.
#include "common.cuh"

int main() {
  for (int i = 0; i < 100; ++i) tick<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
  spin_30s<<<1, 1>>>();
  std::puts("blocked");
  std::fflush(stdout);
  CHECK(cudaDeviceSynchronize());
}
