// The few questions that we put to the CUDA driver, which is never linked and never loaded by us.
#pragma once

#include <cuda.h>

namespace gpuprof::cuda {

// The functions of the driver that the process has loaded, if any. The driver then stays loaded.
class Driver {
 public:
  static Driver Find();

  // Whether cuInit has succeeded. It neither starts CUDA nor waits for a start that is under way.
  bool IsRunning() const;
  // The newest CUDA that it supports, as in CUDA_VERSION, or 0.
  int Version() const;
  // Calls cuCtxGetCurrent, which changes nothing, for the sake of CUPTI's callback.
  void MakeHarmlessCall() const;

 private:
  decltype(&cuDeviceGetCount) count_devices_ = nullptr;
  decltype(&cuDriverGetVersion) get_version_ = nullptr;
  decltype(&cuCtxGetCurrent) get_context_ = nullptr;
};

}  // namespace gpuprof::cuda
