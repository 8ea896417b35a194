// Modules, kernels and host functions. Images are not read: a module has any kernel asked of it.
#include "tests/standin/driver/driver.h"
#include "tests/standin/settings.h"

struct CUmod_st {};
struct CUlib_st {};

namespace gpuprof::standin {
namespace {

constexpr uint32_t kRegisters = 32;
constexpr uint32_t kMaxBlockThreads = 1024;

uint64_t Volume(const std::array<uint32_t, 3>& sizes) {
  return uint64_t{sizes[0]} * sizes[1] * sizes[2];
}

// 5 µs, and 1 ns for each thread of the grid, up to 100 ms.
int64_t DefaultDuration(uint64_t blocks, uint64_t block_threads) {
  constexpr uint64_t kLongest = 100'000'000;
  return std::min(kLongest, 5'000 + std::min(blocks, kLongest) * block_threads);
}

template <typename Shape>
void Launch(CUfunction kernel, const Shape& shape) {
  Submit(driver::Resolve(shape.hStream),
         driver::KernelWork(kernel, {shape.gridDimX, shape.gridDimY, shape.gridDimZ},
                            {shape.blockDimX, shape.blockDimY, shape.blockDimZ},
                            shape.sharedMemBytes));
}

}  // namespace

CUfunction NewKernel(const char* name) {
  auto* kernel = new CUfunc_st{name};
  for (const KernelTimeRule& rule : GetSettings().kernel_times) {
    if (kernel->name.find(rule.name_part) == std::string::npos) continue;
    kernel->fixed_duration = rule.nanoseconds;
    break;
  }
  return kernel;
}

const char* KernelName(CUfunction kernel) {
  return kernel != nullptr ? kernel->name.c_str() : nullptr;
}

driver::Work driver::KernelWork(CUfunction kernel, std::array<uint32_t, 3> grid,
                                std::array<uint32_t, 3> block, uint32_t shared_bytes) {
  Require(kernel != nullptr, CUDA_ERROR_INVALID_HANDLE);
  Require(Volume(grid) > 0 && Volume(block) > 0 && Volume(block) <= kMaxBlockThreads);
  return {Operation{.name = kernel->name.c_str(),
                    .grid = grid,
                    .block = block,
                    .registers = kRegisters,
                    .dynamic_shared_bytes = shared_bytes},
          kernel->fixed_duration.value_or(DefaultDuration(Volume(grid), Volume(block)))};
}

namespace api {

void cuModuleLoad(const cuModuleLoad_params& p) { *p.module = new CUmod_st; }

void cuModuleLoadData(const cuModuleLoadData_params& p) { *p.module = new CUmod_st; }

void cuModuleLoadDataEx(const cuModuleLoadDataEx_params& p) { *p.module = new CUmod_st; }

void cuModuleLoadFatBinary(const cuModuleLoadFatBinary_params& p) { *p.module = new CUmod_st; }

void cuModuleUnload(const cuModuleUnload_params& p) { delete p.hmod; }

void cuModuleGetFunction(const cuModuleGetFunction_params& p) { *p.hfunc = NewKernel(p.name); }

void cuLibraryLoadData(const cuLibraryLoadData_params& p) { *p.library = new CUlib_st; }

void cuLibraryUnload(const cuLibraryUnload_params& p) { delete p.library; }

void cuLibraryGetKernel(const cuLibraryGetKernel_params& p) {
  *p.pKernel = reinterpret_cast<CUkernel>(NewKernel(p.name));
}

void cuKernelGetFunction(const cuKernelGetFunction_params& p) {
  *p.pFunc = reinterpret_cast<CUfunction>(p.kernel);
}

void cuFuncGetName(const cuFuncGetName_params& p) { *p.name = KernelName(p.hfunc); }

void cuFuncGetAttribute(const cuFuncGetAttribute_params& p) {
  *p.pi = 0;
  if (p.attrib == CU_FUNC_ATTRIBUTE_NUM_REGS) *p.pi = kRegisters;
  if (p.attrib == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *p.pi = kMaxBlockThreads;
}

// Tuning has no effect on simulated time.
void cuFuncSetAttribute(const cuFuncSetAttribute_params& p) {
  Require(p.hfunc != nullptr, CUDA_ERROR_INVALID_HANDLE);
}

void cuOccupancyMaxActiveBlocksPerMultiprocessor(
    const cuOccupancyMaxActiveBlocksPerMultiprocessor_params& p) {
  Require(p.blockSize > 0);
  *p.numBlocks = std::min(32, 2048 / p.blockSize);
}

void cuLaunchKernel(const cuLaunchKernel_params& p) { Launch(p.f, p); }

void cuLaunchCooperativeKernel(const cuLaunchCooperativeKernel_params& p) { Launch(p.f, p); }

void cuLaunchKernelEx(const cuLaunchKernelEx_params& p) { Launch(p.f, *p.config); }

void cuLaunchHostFunc(const cuLaunchHostFunc_params& p) {
  driver::Submit(driver::Resolve(p.hStream), {.host_function = [p] { p.fn(p.userData); }});
}

void cuStreamAddCallback(const cuStreamAddCallback_params& p) {
  driver::Submit(driver::Resolve(p.hStream),
                 {.host_function = [p] { p.callback(p.hStream, CUDA_SUCCESS, p.userData); }});
}

}  // namespace api
}  // namespace gpuprof::standin
