#include "inject/cuda/call_table.h"

#include <gtest/gtest.h>

#include "inject/cuda/call_parameters.h"
#include "inject/cuda/launch_log.h"

namespace gpuprof::cuda {
namespace {

using format::Role;

TEST(CallTable, StripsEverySuffix) {
  EXPECT_EQ(PlainCallName("cudaLaunchKernelExC_ptsz_v11060"), "cudaLaunchKernelExC");
  EXPECT_EQ(PlainCallName("cudaStreamGetCaptureInfo_v2_ptsz_v11030"), "cudaStreamGetCaptureInfo");
  EXPECT_EQ(PlainCallName("cuMemcpyHtoD_v2_ptds"), "cuMemcpyHtoD");
  EXPECT_EQ(PlainCallName("cuMemsetD32"), "cuMemsetD32");
}

TEST(CallTable, KnowsWhichCallsStartWaitOrAllocate) {
  const std::pair<const char*, Role> calls[] = {{"__cudaLaunchKernel_ptsz_v13000", Role::kLaunch},
                                                {"cuLaunchKernelEx", Role::kLaunch},
                                                {"cudaLaunchHostFunc_v10000", Role::kHostLaunch},
                                                {"cuGraphLaunch", Role::kGraphLaunch},
                                                {"cudaMemcpyBatchAsync_v13000", Role::kCopy},
                                                {"cuMemsetD2D8Async", Role::kSet},
                                                {"cuCtxSynchronize_v2", Role::kWait},
                                                {"cudaStreamWaitEvent", Role::kWait},
                                                {"cudaMallocFromPoolAsync", Role::kAllocate},
                                                {"cuMemFreeHost", Role::kFree},
                                                {"cudaGraphAddMemcpyNode", Role::kOther},
                                                {"cuMemGetAllocationGranularity", Role::kOther}};
  for (const auto& [name, role] : calls) EXPECT_EQ(ClassifyCall(name).role, role) << name;
}

TEST(CallTable, SubscribesToWhatActsAndNotToWhatAsks) {
  for (const char* name :
       {"cudaGetDevice_v3020", "cudaSetDevice_v3020", "cudaPeekAtLastError_v3020",
        "cuDevicePrimaryCtxGetState", "cuKernelGetAttribute", "cudaFuncSetAttribute_v9000",
        "cudaStreamIsCapturing_v10000", "cuCtxPushCurrent_v2", "cudaPointerGetAttributes_v4000",
        "cuTensorMapEncodeTiled", "cuOccupancyMaxActiveBlocksPerMultiprocessor", "cuFuncIsLoaded",
        "cudaThreadExchangeStreamCaptureMode_v10010", "cuMemGetAddressRange_v2"}) {
    EXPECT_EQ(ClassifyCall(name).subscription, CallTraits::kOnRequest) << name;
  }
  for (const char* name :
       {"cudaEventQuery_v3020", "cudaEventRecordWithFlags_ptsz_v11010", "cuModuleLoadData",
        "cuDevicePrimaryCtxRetain", "cuCtxCreate_v4", "cudaGraphAddKernelNode_v10000", "cuMemMap",
        "cuMemUnmap", "cuMemRetainAllocationHandle", "cudaGraphDestroy_v10000",
        "cudaMemPrefetchAsync_v8000", "cudaDeviceEnablePeerAccess_v4000"}) {
    EXPECT_EQ(ClassifyCall(name).subscription, CallTraits::kAlways) << name;
  }
}

TEST(CallTable, KnowsTheCapturesOfNewerVersions) {
  EXPECT_EQ(ClassifyCall("cuStreamBeginRecaptureToGraph").effect, CallTraits::kBeginsStreamCapture);
  EXPECT_EQ(ClassifyCall("cuStreamBeginCaptureToCig_ptsz").effect,
            CallTraits::kBeginsStreamCapture);
  EXPECT_EQ(ClassifyCall("cuStreamEndCaptureToCig").effect, CallTraits::kEndsStreamCapture);
}

TEST(CallParameters, FindsTheStreamAndTheEvent) {
  auto* const stream = reinterpret_cast<CUstream>(0x1000);
  auto* const event = reinterpret_cast<CUevent>(0x2000);
#define PARAMETERS(domain, name)                                                            \
  CallParameters(CUPTI_CB_DOMAIN_##domain##_API, CUPTI_##domain##_TRACE_CBID_##name, #name, \
                 ClassifyCall(#name))
  const cuMemcpyHtoDAsync_v2_params copy{.hStream = stream};
  EXPECT_EQ(PARAMETERS(DRIVER, cuMemcpyHtoDAsync_v2).Stream(&copy), stream);
  const cuMemsetD32Async_ptsz_params set{.hStream = stream};
  EXPECT_EQ(PARAMETERS(DRIVER, cuMemsetD32Async_ptsz).Stream(&set), stream);
  const cudaMemcpyBatchAsync_v13000_params batch{.stream = stream};
  EXPECT_EQ(PARAMETERS(RUNTIME, cudaMemcpyBatchAsync_v13000).Stream(&batch), stream);
  const cudaMemcpy_v3020_params blocking{.dst = stream};
  EXPECT_EQ(PARAMETERS(RUNTIME, cudaMemcpy_v3020).Stream(&blocking), CUstream{});
  const cuEventRecordWithFlags_params record{.hEvent = event, .hStream = stream};
  EXPECT_EQ(PARAMETERS(DRIVER, cuEventRecordWithFlags).Stream(&record), stream);
  EXPECT_EQ(PARAMETERS(DRIVER, cuEventRecordWithFlags).Event(&record), event);
  const cudaStreamWaitEvent_v3020_params wait{.stream = stream, .event = event};
  EXPECT_EQ(PARAMETERS(RUNTIME, cudaStreamWaitEvent_v3020).Stream(&wait), stream);
  EXPECT_EQ(PARAMETERS(RUNTIME, cudaStreamWaitEvent_v3020).Event(&wait), event);
  static const cuStreamWaitValue32_v2_params value{.stream = stream, .addr = 8};
  EXPECT_EQ(PARAMETERS(DRIVER, cuStreamWaitValue32_v2).Event(&value), std::nullopt);
#undef PARAMETERS
}

TEST(LaunchLog, IdsStayUniqueThroughWrapsAndForLateRecords) {
  const auto log = std::make_unique<LaunchLog>();
  for (uint64_t id = 1'000'001; id < uint64_t{3} << 32; id += 500'000) {
    ASSERT_EQ(log->Widen(id), id);
    ASSERT_EQ(log->Widen(id - 1'000'000), id - 1'000'000);
  }
}

}  // namespace
}  // namespace gpuprof::cuda
