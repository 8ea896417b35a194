// An MPI and CUDA program to profile: heat spreading through a plate, with a strip for each rank.
// It runs on a GPU if there is one. Its only profiling code is the NVTX ranges.
#include "tools/example/heat.h"

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <nvtx3/nvtx3.hpp>

namespace {

constexpr int kSteps = 1500;

class CpuStrip : public Strip {
 public:
  void Relax() override {
    for (int row = 1; row <= kRows; ++row) {
      for (int cell = row * kWidth + 1; cell < (row + 1) * kWidth - 1; ++cell) {
        const float around =
            now_[cell - 1] + now_[cell + 1] + now_[cell - kWidth] + now_[cell + kWidth];
        next_[cell] = around < 1e-20F ? 0 : 0.25F * around;  // Denormal numbers are slow.
      }
    }
    now_.swap(next_);
  }
  Row GetRow(int row) override {
    return {now_.begin() + row * kWidth, now_.begin() + (row + 1) * kWidth};
  }
  void SetRow(int row, const Row& values) override {
    std::ranges::copy(values, &now_[row * kWidth]);
  }

 private:
  std::vector<float> now_ = std::vector<float>((kRows + 2) * kWidth), next_ = now_;
};

// Without a neighbour, the edge of the plate has the given temperature.
void ExchangeRow(Strip& strip, int neighbour, int own_row, int their_row, float edge) {
  const Row sent = strip.GetRow(own_row);
  Row received(kWidth, edge);
  MPI_Sendrecv(sent.data(), kWidth, MPI_FLOAT, neighbour, 0, received.data(), kWidth, MPI_FLOAT,
               neighbour, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  strip.SetRow(their_row, received);
}

double TotalHeat(Strip& strip) {
  const nvtx3::scoped_range range{"total heat", nvtx3::rgb{0, 120, 255}};
  double own = 0, total = 0;
  for (int row = 1; row <= kRows; ++row) {
    const Row values = strip.GetRow(row);
    own = std::accumulate(values.begin(), values.end(), own);
  }
  MPI_Allreduce(&own, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return total;
}

void Step(Strip& strip, int rank, int ranks) {
  const nvtx3::scoped_range step{"step"};
  {
    const nvtx3::scoped_range range{"exchange", nvtx3::rgb{255, 160, 0}};
    ExchangeRow(strip, rank > 0 ? rank - 1 : MPI_PROC_NULL, 1, 0, 100);
    ExchangeRow(strip, rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL, kRows, kRows + 1, 0);
  }
  const nvtx3::scoped_range range{"relax", nvtx3::rgb{0, 180, 0}};
  strip.Relax();
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0, ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::unique_ptr<Strip> strip = MakeGpuStrip(rank);
  if (rank == 0) printf("heat: %d ranks, on the %s\n", ranks, strip ? "GPU" : "CPU (no GPU found)");
  if (!strip) strip = std::make_unique<CpuStrip>();

  double heat = 0;
  for (int step = 1; step <= kSteps; ++step) {
    Step(*strip, rank, ranks);
    if (step % 50 == 0) heat = TotalHeat(*strip);
  }
  if (rank == 0) printf("heat: %.0f in the plate after %d steps\n", heat, kSteps);
  strip.reset();
  MPI_Finalize();
}
