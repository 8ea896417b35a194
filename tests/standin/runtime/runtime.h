// Shared by the parts of the stand-in runtime, which does its work through nested driver calls.
#pragma once

#include <cuda_runtime_api.h>
#include <cupti.h>

#include "tests/standin/bridge.h"
#include "tests/standin/entry_point.h"

namespace gpuprof::standin::runtime {

// Starts the driver once, and says whether it can be used now.
int StartDriver();
// Makes the thread's device current, creating its primary context if need be. Throws Failure.
void BindContext();
void RememberError(int code);
int Unsupported(const char* function);

// The kernel behind a host stub or a cudaKernel_t. Throws Failure.
CUfunction Kernel(const void* function);
const char* KernelNameOrNull(const void* function);
// One that the kernel was compiled for. CUB and Thrust refuse to launch on any other.
int Architecture(CUfunction kernel);

struct Variable {
  char* storage;
  size_t bytes;
};
Variable FindVariable(const void* symbol);  // Throws Failure.

CUDA_MEMCPY3D DriverCopy(const cudaMemcpy3DParms& copy);
cudaMemcpy3DParms FlatCopy(void* destination, size_t destination_pitch, const void* source,
                           size_t source_pitch, size_t width, size_t height, cudaMemcpyKind kind);

inline void Check(CUresult result) { Require(result == CUDA_SUCCESS, result); }
inline CUdeviceptr Address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// The driver starts before the call is reported, so that an injected tool sees the first call too.
template <bool kNeedsContext, typename Body>
cudaError_t Enter(Call& call, const Body& body) {
  call.result = StartDriver();
  if (CurrentPhase() == Phase::kRunning || CurrentPhase() == Phase::kForked) {
    BeginCall(call);
    if (call.result == 0) {
      call.result = ResultOf([&] {
        if (kNeedsContext) BindContext();
        return body();
      });
    }
    EndCall(call);
  }
  RememberError(call.result);
  return static_cast<cudaError_t>(call.result);
}

}  // namespace gpuprof::standin::runtime
