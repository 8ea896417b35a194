// The calls that nvcc's start-up code makes to name a program's kernels and variables.
#include <fatbinary_section.h>

#include <cstring>
#include <mutex>
#include <unordered_map>

#include "tests/standin/runtime/runtime.h"

namespace gpuprof::standin::runtime {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, CUfunction> kernels;
  std::unordered_map<CUfunction, int> architectures;
  std::unordered_map<const void*, Variable> variables;
};

Registry& GetRegistry() {
  static auto& registry = *new Registry;
  return registry;
}

CUfunction KernelOrNull(const void* function) {
  Registry& registry = GetRegistry();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.kernels.find(function);
  return found != registry.kernels.end() ? found->second : nullptr;
}

// The architecture of the first image in a fat binary, such as 75. Its place is undocumented.
int FirstArchitecture(const void* wrapper) {
  constexpr size_t kOffset = 16 + 28;  // Past the container's header, and into the image's.
  const auto* container = static_cast<const __fatBinC_Wrapper_t*>(wrapper)->data;
  int32_t architecture = 0;
  std::memcpy(&architecture, reinterpret_cast<const char*>(container) + kOffset, 4);
  return architecture;
}

// Initial values are in the device image, which is not read, so variables start as zeros.
Variable NewVariable(size_t bytes, Memory kind) {
  const Variable variable{new char[bytes](), bytes};
  DeclareStaticMemory(variable.storage, bytes, kind);
  return variable;
}

void Register(const void* symbol, Variable variable) {
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().variables[symbol] = variable;
}

}  // namespace

CUfunction Kernel(const void* function) {
  CUfunction kernel = KernelOrNull(function);
  Require(kernel != nullptr, cudaErrorInvalidDeviceFunction);
  return kernel;
}

int Architecture(CUfunction kernel) {
  const std::lock_guard lock(GetRegistry().mutex);
  return GetRegistry().architectures.at(kernel);
}

const char* KernelNameOrNull(const void* function) { return KernelName(KernelOrNull(function)); }

Variable FindVariable(const void* symbol) {
  Registry& registry = GetRegistry();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.variables.find(symbol);
  Require(found != registry.variables.end(), cudaErrorInvalidSymbol);
  return found->second;
}

extern "C" {

void** __cudaRegisterFatBinary(void* image) { return new void*(image); }

void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}

void __cudaUnregisterFatBinary(void** binary) { delete binary; }

char __cudaInitModule(void** /*binary*/) { return 1; }

void __cudaRegisterFunction(void** binary, const char* stub, char* /*device_function*/,
                            const char* name, int /*thread_limit*/, uint3*, uint3*, dim3*, dim3*,
                            int*) {
  CUfunction kernel = NewKernel(name);
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().kernels[stub] = kernel;
  GetRegistry().kernels[kernel] = kernel;
  GetRegistry().architectures[kernel] = FirstArchitecture(*binary);
}

void __cudaRegisterVar(void** /*binary*/, char* symbol, char* /*device_address*/,
                       const char* /*name*/, int /*external*/, size_t bytes, int /*constant*/,
                       int /*global*/) {
  Register(symbol, NewVariable(bytes, Memory::kDeviceStatic));
}

void __cudaRegisterManagedVar(void** /*binary*/, void** pointer, char* /*device_address*/,
                              const char* /*name*/, int /*external*/, size_t bytes,
                              int /*constant*/, int /*global*/) {
  const Variable variable = NewVariable(bytes, Memory::kManagedStatic);
  *pointer = variable.storage;
  Register(variable.storage, variable);
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = reinterpret_cast<cudaKernel_t>(KernelOrNull(stub));
  return *kernel != nullptr ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

}  // extern "C"
}  // namespace gpuprof::standin::runtime
