// Does a known amount of each kind of work, and prints what CUDA events measured, as JSON.
#include <nvtx3/nvToolsExt.h>

#include <vector>

#include "common.cuh"

extern "C" __global__ void graph_node() {}

constexpr size_t kSmall = 4096;
constexpr size_t kLarge = 32 << 20;

// Each call is followed by a check, so that the function keeps its own frame.
__attribute__((noinline)) void LaunchThirty() {
  for (int i = 0; i < 30; ++i) tick<<<dim3(2, 3, 4), dim3(32, 2), 256>>>();
  CHECK(cudaGetLastError());
}

__attribute__((noinline)) void LaunchSeventy(cudaStream_t stream) {
  for (int i = 0; i < 70; ++i) tick<<<1, 1, 0, stream>>>();
  CHECK(cudaGetLastError());
}

void LaunchGraph(cudaStream_t stream) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < 3; ++i) graph_node<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  for (int i = 0; i < 10; ++i) CHECK(cudaGraphLaunch(executable, stream));
}

double Nanoseconds(cudaEvent_t start, cudaEvent_t end) {
  float milliseconds = 0;
  CHECK(cudaEventElapsedTime(&milliseconds, start, end));
  return milliseconds * 1e6;
}

int main() {
  cudaStream_t stream;
  char *device, *pinned;
  std::vector<char> pageable(kSmall);
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaMalloc(&device, kLarge));
  CHECK(cudaMallocHost(&pinned, kLarge));

  LaunchThirty();
  LaunchSeventy(stream);
  LaunchGraph(stream);
  for (int i = 0; i < 4; ++i) {
    CHECK(cudaMemcpy(device, pageable.data(), kSmall, cudaMemcpyHostToDevice));
  }
  CHECK(cudaMemcpy(device + kSmall, device, kSmall, cudaMemcpyDeviceToDevice));
  CHECK(cudaMemcpy(pageable.data(), device, kSmall, cudaMemcpyDeviceToHost));
  CHECK(cudaMemset(device, 1, kLarge));

  // The first kernel keeps the GPU busy while the rest is queued, so the events time no waiting.
  cudaEvent_t events[3];
  for (cudaEvent_t& event : events) CHECK(cudaEventCreate(&event));
  spin_500ms<<<1, 1, 0, stream>>>();
  CHECK(cudaEventRecord(events[0], stream));
  nvtxRangePushA("timed");
  for (int i = 0; i < 5; ++i) spin_20ms<<<1, 1, 0, stream>>>();
  nvtxRangePop();
  CHECK(cudaEventRecord(events[1], stream));
  CHECK(cudaMemcpyAsync(device, pinned, kLarge, cudaMemcpyHostToDevice, stream));
  CHECK(cudaEventRecord(events[2], stream));
  CHECK(cudaDeviceSynchronize());
  std::printf("{\"spin_ns\": %.0f, \"pinned_copy_ns\": %.0f}\n", Nanoseconds(events[0], events[1]),
              Nanoseconds(events[1], events[2]));
}
