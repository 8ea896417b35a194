#include <gmock/gmock.h>

#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

Function In(const std::string& module, const std::string& name) { return {name, "", 0, module}; }

// As nvcc and CUPTI leave it.
Functions LaunchStack(const Function& caller, const std::string& runtime) {
  return {In("/usr/lib/libc.so.6", "__libc_start_main"),
          {"main", "/src/main.cc", 9},
          caller,
          {"scale<float>", "/src/net.cu", 3},
          {"__device_stub__Z5scaleIfEvPT_", "/tmp/tmpxft_1.cudafe1.stub.c", 13},
          In(runtime, "cudaLaunchKernel_ptsz"),
          In(runtime, "helper"),
          In("/cuda/libcupti.so.13", "dispatch"),
          In("/opt/libgprof.so", "OnCallback")};
}

std::string TwoLaunchers(const std::string& runtime) {
  const std::string kernel = "_Z5scaleIfEvPT_";
  TraceBuilder t;
  t.Launch(0, 1, 1, LaunchStack({"forward", "/src/net.cu", 20}, runtime), kernel);
  t.Launch(1, 2, 2, LaunchStack({"forward", "/src/net.cu", 21}, runtime), kernel);
  t.Launch(2, 3, 3, LaunchStack({"backward", "/src/grad/back.cu", 30}, runtime), kernel);
  t.Kernel(10, 20, kernel, 1).Kernel(20, 25, kernel, 2).Kernel(30, 70, kernel, 3);
  return t.Bytes();
}

TEST(LaunchStacks, EndWithTheCallAndTheOperation) {
  for (const char* runtime : {"/cuda/libcudart.so.13", "/home/me/app"}) {
    EXPECT_EQ(Convert({TwoLaunchers(runtime)})["gpu_stacks.txt"],
              "__libc_start_main;main;backward;scale<float>;__device_stub__Z5scaleIfEvPT_;"
              "cudaLaunchKernel;void scale<float>(float*) 40\n"
              "__libc_start_main;main;forward;scale<float>;__device_stub__Z5scaleIfEvPT_;"
              "cudaLaunchKernel;void scale<float>(float*) 15\n");
  }
}

TEST(Sites, SkipWhatNvccGenerates) {
  const std::string trace = TwoLaunchers("/cuda/libcudart.so.13");
  EXPECT_EQ(Read(trace, "launches", "site total").rows,
            "backward (back.cu:30) | 40\nforward (net.cu:20) | 10\nforward (net.cu:21) | 5\n");
  EXPECT_THAT(Read(trace, "kernels", "stack", {{.stack_depth = 2}}).rows,
              testing::StartsWith("main (main.cc:9) > backward (back.cu:30)\n"));
}

TEST(Sites, FollowTheUsersOwnDefinition) {
  const Query query{.user_code = {"/src/main.cc", "/src/grad", "/src/ne"}};
  EXPECT_EQ(Read(TwoLaunchers("/cuda/libcudart.so.13"), "launches", "site total", query).rows,
            "backward (back.cu:30) | 40\nmain (main.cc:9) | 15\n");
}

TEST(Sites, FallBackToTheInnermostNamedFrame) {
  const std::string torch = "/venv/site-packages/torch/libtorch_cuda.so";
  TraceBuilder t;
  t.Launch(0, 1, 1, {In(torch, "at::mm"), In(torch, "libtorch_cuda.so+0x10")}).Kernel(1, 9, "k", 1);
  t.Launch(1, 2, 2,
           {{"solve"},
            {"std::for_each", "/usr/include/c++/12/algo.h"},
            In("/opt/libcublas.so.13", "gemm")});
  t.Kernel(9, 10, "k", 2);
  EXPECT_EQ(Read(t.Bytes(), "launches", "site").rows, "at::mm\nsolve (app.cu:1)\n");
}

TEST(Sites, AreNotInPythonsOwnCode) {
  const std::string python = "/usr/lib/libpython3.11.so.1.0";
  TraceBuilder t;
  t.Sample(10, 10, {In(python, "Py_FinalizeEx"), In(python, "gc_list_size")});
  t.Sample(20, 10, {In(python, "Py_FinalizeEx"), In(python, "untrack_tuples")});
  EXPECT_EQ(Read(t.Bytes(), "wall", "site total_ns").rows, "[in Python] | 20\n");
}

TEST(CpuTime, InAHooksReadingOfTheClockIsTheProfilers) {
  const Function clock = In("/usr/lib/libc.so.6", "clock_gettime");
  TraceBuilder t;
  t.Sample(10, 10, {{"solve"}, In("/opt/libgprof.so", "OnCall"), clock});
  t.Sample(40, 30, {{"solve"}, clock});
  EXPECT_EQ(Read(t.Bytes(), "cpu", "name self_ns").rows,
            "clock_gettime | 30\n[profiler] | 10\nsolve | 0\n");
}

TEST(FoldedStacks, HoldAllTimeAndNoStraySeparators) {
  TraceBuilder t;
  t.Sample(10, 10, {{"main"}, {"a;b\nc\xff"}}).Sample(20, 10, {{"main"}}, 7);
  t.Sample(30, 5, {{"main", "/src/app.cu", 2}}).Kernel(0, 3, "", 1);
  auto files = Convert({t.Bytes()});
  EXPECT_EQ(files["stacks.txt"], "[kernel or unsampled] 7\nmain 15\nmain;a:b c\xEF\xBF\xBD 10\n");
  EXPECT_EQ(files["gpu_stacks.txt"], "[no launch];[unnamed] 3\n");
}

TEST(FoldedStacks, MarkMissingFramesAndBinaries) {
  TraceBuilder t;
  t.Write([](TraceWriter& writer) {
    const Module gone{"/no/such/libgone.so"};
    StackId stack = writer.AddFrame(StackId::kNone, nullptr, format::kDepthLimitFrame);
    stack = writer.AddFrame(writer.AddFrame(stack, &gone, 0x1a2b), nullptr, 0x7f00);
    writer.Add({Tid{1}}, Kind::kSample, {}, HostTime{5},
               {{Field::kStack, stack}, {Field::kDuration, 5}});
  });
  auto files = Convert({t.Bytes()});
  EXPECT_EQ(files["stacks.txt"],
            "[truncated];libgone.so+0x1a2b;[JIT code under libgone.so+0x1a2b] 5\n");
  EXPECT_THAT(files["summary.txt"], testing::HasSubstr("Warning: /no/such/libgone.so is missing"));
}

}  // namespace
}  // namespace gpuprof::test
