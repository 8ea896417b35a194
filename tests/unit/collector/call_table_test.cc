#include "inject/cuda/call_table.h"

#include <gtest/gtest.h>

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

TEST(CallTable, LeavesOnlyTheChattyGettersOff) {
  EXPECT_FALSE(ClassifyCall("cudaGetDevice_v3020").traced);
  EXPECT_TRUE(ClassifyCall("cudaGetDeviceCount_v3020").traced);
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
