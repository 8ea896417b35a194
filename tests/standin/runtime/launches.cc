// Kernel launches, including the calls that nvcc makes of <<<>>>.
#include "tests/standin/runtime/runtime.h"
#include "tests/standin/settings.h"

extern "C" decltype(cudaLaunchKernel) cudaLaunchKernel_ptsz;

namespace gpuprof::standin {

using runtime::Check;
using runtime::Kernel;

namespace api {

void cudaLaunchKernel(const cudaLaunchKernel_v7000_params& p) {
  Check(::cuLaunchKernel(Kernel(p.func), p.gridDim.x, p.gridDim.y, p.gridDim.z, p.blockDim.x,
                         p.blockDim.y, p.blockDim.z, p.sharedMem, p.stream, p.args, nullptr));
}

void cudaLaunchCooperativeKernel(const cudaLaunchCooperativeKernel_v9000_params& p) {
  Check(::cuLaunchCooperativeKernel(Kernel(p.func), p.gridDim.x, p.gridDim.y, p.gridDim.z,
                                    p.blockDim.x, p.blockDim.y, p.blockDim.z, p.sharedMem, p.stream,
                                    p.args));
}

void cudaLaunchKernelExC(const cudaLaunchKernelExC_v11060_params& p) {
  const dim3 grid = p.config->gridDim;
  const dim3 block = p.config->blockDim;
  const auto shared = static_cast<unsigned>(p.config->dynamicSmemBytes);
  const CUlaunchConfig config{grid.x,  grid.y,  grid.z, block.x,
                              block.y, block.z, shared, p.config->stream};
  Check(::cuLaunchKernelEx(&config, Kernel(p.func), p.args, nullptr));
}

void cudaLaunchHostFunc(const cudaLaunchHostFunc_v10000_params& p) {
  Check(::cuLaunchHostFunc(p.stream, p.fn, p.userData));
}

void cudaGetKernel(const cudaGetKernel_v12000_params& p) {
  *p.kernelPtr = reinterpret_cast<cudaKernel_t>(Kernel(p.entryFuncAddr));
}

void cudaGetFuncBySymbol(const cudaGetFuncBySymbol_v11000_params& p) {
  *p.functionPtr = Kernel(p.symbolPtr);
}

void cudaFuncGetName(const cudaFuncGetName_v12030_params& p) {
  Check(::cuFuncGetName(p.name, Kernel(p.func)));
}

void cudaFuncGetAttributes(const cudaFuncGetAttributes_v3020_params& p) {
  *p.attr = {};
  Check(::cuFuncGetAttribute(&p.attr->numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS, Kernel(p.func)));
  Check(::cuFuncGetAttribute(&p.attr->maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                             Kernel(p.func)));
  p.attr->ptxVersion = p.attr->binaryVersion = runtime::Architecture(Kernel(p.func));
}

void cudaFuncSetAttribute(const cudaFuncSetAttribute_v9000_params& p) {
  Check(::cuFuncSetAttribute(Kernel(p.func), static_cast<CUfunction_attribute>(p.attr), p.value));
}

void cudaFuncSetCacheConfig(const cudaFuncSetCacheConfig_v3020_params& p) { Kernel(p.func); }

void cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    const cudaOccupancyMaxActiveBlocksPerMultiprocessor_v6050_params& p) {
  Check(::cuOccupancyMaxActiveBlocksPerMultiprocessor(p.numBlocks, Kernel(p.func), p.blockSize,
                                                      p.dynamicSMemSize));
}

void cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    const cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags_v7000_params& p) {
  Check(::cuOccupancyMaxActiveBlocksPerMultiprocessor(p.numBlocks, Kernel(p.func), p.blockSize,
                                                      p.dynamicSMemSize));
}

}  // namespace api

namespace {

struct Configuration {
  uint3 grid;
  uint3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// A stack, because a launch's arguments may themselves launch.
thread_local std::array<Configuration, 16> configurations;
thread_local size_t configuration_count = 0;

// These run whether or not there is a GPU, and do not start the driver.
void ReportConfigurationCall(const Api& api) {
  if (CurrentPhase() != Phase::kRunning) return;
  Call call{api};
  BeginCall(call);
  EndCall(call);
}

// Which callbacks the real runtime fires here is unknown, so a setting chooses.
cudaError_t LaunchFromChevrons(const Api& api, bool per_thread_stream,
                               const cudaLaunchKernel_v7000_params& p) {
  const auto launch_publicly = [&] {
    const auto launch = per_thread_stream ? cudaLaunchKernel_ptsz : cudaLaunchKernel;
    return launch(p.func, p.gridDim, p.blockDim, p.args, p.sharedMem, p.stream);
  };
  const LaunchCallbacks callbacks = GetSettings().launch_callbacks;
  if (callbacks == LaunchCallbacks::kPublic) return launch_publicly();
  Call call{api, nullptr, runtime::KernelNameOrNull(p.func), per_thread_stream};
  if (callbacks == LaunchCallbacks::kBoth) return runtime::Enter<true>(call, launch_publicly);
  return runtime::Enter<true>(call, [&] { api::cudaLaunchKernel(p); });
}

}  // namespace

extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  ReportConfigurationCall(
      {Domain::kRuntime, CUPTI_RUNTIME_TRACE_CBID___cudaPushCallConfiguration_v13000, __func__});
  if (configuration_count == configurations.size()) return 1;
  configurations[configuration_count++] = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  ReportConfigurationCall(
      {Domain::kRuntime, CUPTI_RUNTIME_TRACE_CBID___cudaPopCallConfiguration_v13000, __func__});
  if (configuration_count == 0) return cudaErrorMissingConfiguration;
  const Configuration& top = configurations[--configuration_count];
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = top.stream;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return LaunchFromChevrons(
      {Domain::kRuntime, CUPTI_RUNTIME_TRACE_CBID___cudaLaunchKernel_v13000, __func__}, false,
      {kernel, grid, block, arguments, shared_bytes, stream});
}

cudaError_t __cudaLaunchKernel_ptsz(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                                    size_t shared_bytes, cudaStream_t stream) {
  return LaunchFromChevrons(
      {Domain::kRuntime, CUPTI_RUNTIME_TRACE_CBID___cudaLaunchKernel_ptsz_v13000, __func__}, true,
      {kernel, grid, block, arguments, shared_bytes, stream});
}

}  // extern "C"
}  // namespace gpuprof::standin
