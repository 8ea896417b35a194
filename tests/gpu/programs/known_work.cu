// Known amounts of each kind of work, and the ways in which a program ends.
#include <cuda_profiler_api.h>
#include <sys/wait.h>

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

void Everything() {
  static char pageable[kSmall];
  cudaStream_t stream = NewStream();
  char *device, *pinned;
  CHECK(cudaMalloc(&device, kLarge));
  CHECK(cudaMallocHost(&pinned, kLarge));

  LaunchThirty();
  LaunchSeventy(stream);
  cudaGraphExec_t graph = Instantiate(Capture(stream, [&] {
    for (int i = 0; i < 3; ++i) graph_node<<<1, 1, 0, stream>>>();
  }));
  for (int i = 0; i < 10; ++i) CHECK(cudaGraphLaunch(graph, stream));
  for (int i = 0; i < 4; ++i) CHECK(cudaMemcpy(device, pageable, kSmall, cudaMemcpyHostToDevice));
  CHECK(cudaMemcpy(device + kSmall, device, kSmall, cudaMemcpyDeviceToDevice));
  CHECK(cudaMemcpy(pageable, device, kSmall, cudaMemcpyDeviceToHost));
  CHECK(cudaMemset(device, 1, kLarge));

  // A kernel is loaded at its first launch, which must not fall between the events. The long one
  // keeps the GPU busy while the rest is queued, so the events time no waiting.
  spin_20ms<<<1, 1, 0, stream>>>();
  spin_500ms<<<1, 1, 0, stream>>>();
  cudaEvent_t start = RecordEvent(stream);
  nvtxRangePushA("timed");
  for (int i = 0; i < 5; ++i) spin_20ms<<<1, 1, 0, stream>>>();
  nvtxRangePop();
  cudaEvent_t spun = RecordEvent(stream);
  CHECK(cudaMemcpyAsync(device, pinned, kLarge, cudaMemcpyHostToDevice, stream));
  cudaEvent_t copied = RecordEvent(stream);
  CHECK(cudaDeviceSynchronize());
  std::printf("{\"spin_ns\": %.0f, \"pinned_copy_ns\": %.0f}\n", Nanoseconds(start, spun),
              Nanoseconds(spun, copied));
}

void Memory() {
  constexpr size_t kMebibyte = 1 << 20;
  cudaStream_t stream = NewStream();
  void *leaked, *freed, *pooled, *pinned, *managed;
  CHECK(cudaMalloc(&leaked, 3 * kMebibyte));
  CHECK(cudaMalloc(&freed, 16 * kMebibyte));
  CHECK(cudaMallocAsync(&pooled, 8 * kMebibyte, stream));
  CHECK(cudaFreeAsync(pooled, stream));
  CHECK(cudaFree(freed));
  CHECK(cudaMallocHost(&pinned, 2 * kMebibyte));
  CHECK(cudaFreeHost(pinned));
  CHECK(cudaMallocManaged(&managed, kMebibyte));
  CHECK(cudaDeviceSynchronize());
}

void BatchCopies() {
#if CUDART_VERSION >= 13000
  constexpr size_t kCopies = 8;
  cudaStream_t stream = NewStream();
  char *device, *pinned;
  CHECK(cudaMalloc(&device, 2 * kCopies * kSmall));
  CHECK(cudaMallocHost(&pinned, 2 * kCopies * kSmall));
  void* to[kCopies];
  const void* from[kCopies];
  size_t sizes[kCopies], first = 0;
  for (size_t i = 0; i < kCopies; ++i) {
    to[i] = device + 2 * i * kSmall;
    from[i] = pinned + 2 * i * kSmall;
    sizes[i] = kSmall;
  }
  cudaMemcpyAttributes attributes{};
  attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  CHECK(cudaMemcpyBatchAsync(to, from, sizes, kCopies, &attributes, &first, 1, stream));
  CHECK(cudaStreamSynchronize(stream));
#else
  CHECK(cudaErrorNotSupported);
#endif
}

// Each way of capturing takes a number of kernels that tells it from the others.
void Captures() {
  Ticks(100);
  for (int i = 0; i < 2; ++i) {
    CHECK(cudaProfilerStart());
    Ticks(7);
    CHECK(cudaProfilerStop());
    Ticks(100);
    nvtxRangePushA("wanted");
    Ticks(11);
    nvtxRangePop();
    Ticks(100);
  }
}

// The child starts CUDA by itself, and never calls the profiler's API. It launches 7 kernels for
// each byte that it reads, and answers with another.
void Relatives() {
  int orders[2], answers[2];
  if (pipe(orders) != 0 || pipe(answers) != 0) std::abort();
  char byte = 0;
  if (fork() == 0) {
    close(orders[1]);
    while (read(orders[0], &byte, 1) == 1) {
      Ticks(7);
      CHECK(cudaDeviceSynchronize());
      if (write(answers[1], &byte, 1) != 1) std::abort();
    }
    return;
  }
  close(answers[1]);
  for (int turn = 0; turn < 3; ++turn) {
    if (turn == 1) CHECK(cudaProfilerStart());
    if (turn == 2) CHECK(cudaProfilerStop());
    if (write(orders[1], &byte, 1) != 1 || read(answers[0], &byte, 1) != 1) std::abort();
  }
  close(orders[1]);
  wait(nullptr);
}

// Module N has one kernel, which runs N times. Each is likely to get the address of the one before.
void Reloads() {
  Ticks(1);
  for (int number = 1; number <= 20; ++number) {
    char name[32], code[256];
    std::snprintf(name, sizeof name, "reloaded_%02d", number);
    std::snprintf(code, sizeof code,
                  ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry %s() { ret; }\n",
                  name);
    void *module, *kernel;
    CHECK_ZERO(Driver("cuModuleLoadData", &module, code));
    CHECK_ZERO(Driver("cuModuleGetFunction", &kernel, module, name));
    for (int i = 0; i < number; ++i) {
      CHECK_ZERO(Driver("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, kNull, kNull, kNull));
    }
    CHECK(cudaDeviceSynchronize());
    CHECK_ZERO(Driver("cuModuleUnload", module));
  }
}

// These three end right after their last kernel, so only the last flush can have its record.
void Return() { Ticks(1000); }

void Reset() {
  Ticks(1000);
  CHECK(cudaDeviceReset());
}

void QuickExit() {
  Ticks(1000);
  _exit(0);
}

void SayTheTime() {
  std::printf("{\"at\": %.6f}\n", Seconds());
  std::fflush(stdout);
}

// The finished kernels share a buffer with one that outlasts the process.
void InFlight() {
  Ticks(100);
  spin_20ms<<<1, 1>>>();
  spin_5s<<<1, 1>>>();
  SayTheTime();
}

void Blocked() {
  Ticks(100);
  spin_300s<<<1, 1>>>();
  SayTheTime();
  CHECK(cudaDeviceSynchronize());
}

void Asleep() {
  Ticks(100);
  SayTheTime();
  for (;;) pause();
}

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"everything", Everything},
                      {"memory", Memory},
                      {"batch_copies", BatchCopies},
                      {"captures", Captures},
                      {"relatives", Relatives},
                      {"reloads", Reloads},
                      {"return", Return},
                      {"reset", Reset},
                      {"_exit", QuickExit},
                      {"in_flight", InFlight},
                      {"blocked", Blocked},
                      {"asleep", Asleep}});
}
