// For Python to launch kernels through, with ctypes.
#include <thread>

__global__ void Step() {}

extern "C" void Launch(int count) {
  for (int i = 0; i < count; ++i) Step<<<1, 1>>>();
  cudaDeviceSynchronize();
}

// As PyTorch's autograd engine does.
extern "C" void LaunchOnAnotherThread(int count) { std::thread(Launch, count).join(); }
