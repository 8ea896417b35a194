// The errors that the stand-ins return, as the driver and the runtime name them.
#pragma once

#include <array>

namespace gpuprof::standin {

struct ErrorName {
  int code;
  const char* driver;
  const char* runtime;
  const char* description;
};

inline const ErrorName& NameError(int code) {
  static constexpr auto kErrors = std::to_array<ErrorName>({
      {0, "CUDA_SUCCESS", "cudaSuccess", "no error"},
      {1, "CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue", "invalid argument"},
      {2, "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "out of memory"},
      {3, "CUDA_ERROR_NOT_INITIALIZED", "cudaErrorInitializationError", "initialization error"},
      {4, "CUDA_ERROR_DEINITIALIZED", "cudaErrorCudartUnloading", "driver shutting down"},
      {13, "", "cudaErrorInvalidSymbol", "invalid device symbol"},
      {35, "", "cudaErrorInsufficientDriver", "the driver is missing or too old"},
      {98, "", "cudaErrorInvalidDeviceFunction", "invalid device function"},
      {100, "CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice", "no CUDA-capable device is detected"},
      {101, "CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice", "invalid device ordinal"},
      {201, "CUDA_ERROR_INVALID_CONTEXT", "cudaErrorDeviceUninitialized", "invalid context"},
      {400, "CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle", "invalid handle"},
      {401, "CUDA_ERROR_ILLEGAL_STATE", "cudaErrorIllegalState", "not possible in this state"},
      {600, "CUDA_ERROR_NOT_READY", "cudaErrorNotReady", "device not ready"},
      {801, "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "operation not supported"},
      {900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "cudaErrorStreamCaptureUnsupported",
       "not permitted while a stream is capturing"},
      {901, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "cudaErrorStreamCaptureInvalidated",
       "an earlier error ended the capture"},
      {999, "CUDA_ERROR_UNKNOWN", "cudaErrorUnknown", "unknown error"},
  });
  for (const ErrorName& error : kErrors) {
    if (error.code == code) return error;
  }
  return kErrors.back();
}

}  // namespace gpuprof::standin
