#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tools/example/heat.h"

namespace {

constexpr size_t kRowBytes = kWidth * sizeof(float);

void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "heat: %s\n", cudaGetErrorString(status));
  exit(1);
}

__global__ void RelaxKernel(const float* now, float* next) {
  const int column = threadIdx.x;
  const int cell = (blockIdx.x + 1) * kWidth + column;
  if (column == 0 || column == kWidth - 1) return;
  next[cell] = 0.25F * (now[cell - 1] + now[cell + 1] + now[cell - kWidth] + now[cell + kWidth]);
}

class GpuStrip : public Strip {
 public:
  GpuStrip() {
    for (float** cells : {&now_, &next_}) {
      Check(cudaMalloc(cells, (kRows + 2) * kRowBytes));
      Check(cudaMemset(*cells, 0, (kRows + 2) * kRowBytes));
    }
  }
  ~GpuStrip() override {
    cudaFree(now_);
    cudaFree(next_);
  }

  void Relax() override {
    RelaxKernel<<<kRows, kWidth>>>(now_, next_);
    Check(cudaGetLastError());
    std::swap(now_, next_);
  }
  Row GetRow(int row) override {
    Row values(kWidth);
    Check(cudaMemcpy(values.data(), now_ + row * kWidth, kRowBytes, cudaMemcpyDeviceToHost));
    return values;
  }
  void SetRow(int row, const Row& values) override {
    Check(cudaMemcpy(now_ + row * kWidth, values.data(), kRowBytes, cudaMemcpyHostToDevice));
  }

 private:
  float *now_ = nullptr, *next_ = nullptr;
};

}  // namespace

std::unique_ptr<Strip> MakeGpuStrip(int rank) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return nullptr;
  Check(cudaSetDevice(rank % devices));
  return std::make_unique<GpuStrip>();
}
