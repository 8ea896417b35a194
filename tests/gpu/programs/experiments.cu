// experiments NAME: puts CUPTI in one situation, with the probe watching. suite/questions.py reads
// the probe's log.
#include <dlfcn.h>

#include <map>
#include <string>

#include "common.cuh"
#include "probe.h"

// Found at run time, so that building needs no driver.
template <typename... Arguments>
int Driver(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

cudaStream_t NewStream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  return stream;
}

void Ticks(int count, cudaStream_t stream = nullptr) {
  for (int i = 0; i < count; ++i) tick<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamSynchronize(stream));
}

void Launch() {
  Ticks(1);
  ProbeNote("launching", 0);
  tick<<<1, 1>>>();
  ProbeNote("launched", 0);
  char host[64] = {};
  void* device;
  CHECK(cudaMalloc(&device, sizeof(host)));
  CHECK(cudaMemcpy(device, host, sizeof(host), cudaMemcpyHostToDevice));
  CHECK(cudaMemset(device, 0, sizeof(host)));
  CHECK(cudaDeviceSynchronize());
}

void SubscribeFirst() {
  InitializeInjection();
  int count = 0;
  ProbeNote("count_result", Driver("cuDeviceGetCount", &count));
}

void RunningKernel() {
  Ticks(100);
  spin_500ms<<<1, 1>>>();
  ProbeFlush();
  ProbeNote("flushed", 0);
  CHECK(cudaDeviceSynchronize());
}

void ResetPrimaryContext() {
  Ticks(10);
  ProbeNote("result", Driver("cuDevicePrimaryCtxReset_v2", 0));
}

void ReleasePrimaryContext() {
  void* context;
  Driver("cuInit", 0);
  Driver("cuDevicePrimaryCtxRetain", &context, 0);
  Driver("cuCtxSetCurrent", context);
  Ticks(10);
  // The runtime may hold a reference of its own.
  unsigned flags = 0;
  for (int active = 1, tries = 0; active != 0 && tries < 8; ++tries) {
    ProbeNote("result", Driver("cuDevicePrimaryCtxRelease_v2", 0));
    Driver("cuDevicePrimaryCtxGetState", 0, &flags, &active);
  }
}

void DestroyContext() {
  void* context;
  Driver("cuInit", 0);
  Driver("cuCtxCreate_v2", &context, 0, 0);
  Ticks(10);
  ProbeNote("result", Driver("cuCtxDestroy_v2", context));
}

void Capture(bool finalize) {
  cudaStream_t stream = NewStream();
  Ticks(1, stream);
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ProbeNote("capturing", 0);
  if (finalize) ProbeFinalizeAtNextExit();
  for (int i = 0; i < 3; ++i) tick<<<1, 1, 0, stream>>>();
  cudaGraph_t graph;
  ProbeNote("end_capture_result", cudaStreamEndCapture(stream, &graph));
  if (finalize) return;
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaDeviceSynchronize());
}

// A collective that waits for another rank is, to CUPTI, a kernel that has not ended.
void FinalizeBehindKernel() {
  cudaStream_t stream = NewStream();
  spin_500ms<<<1, 1, 0, stream>>>();
  ProbeFinalizeAtNextExit();
  cudaStreamQuery(stream);
}

void StreamId() {
  cudaStream_t stream = NewStream();
  void* context;
  Driver("cuCtxGetCurrent", &context);
  ProbeNote("with_context", ProbeStreamId(context, stream));
  Ticks(1, stream);
  ProbeFlush();
  ProbeNote("without_context", ProbeStreamId(nullptr, stream));
}

int main(int count, char** arguments) {
  const std::map<std::string, void (*)()> experiments = {
      {"launch", Launch},
      {"subscribe_first", SubscribeFirst},
      {"running_kernel", RunningKernel},
      {"reset_primary_context", ResetPrimaryContext},
      {"release_primary_context", ReleasePrimaryContext},
      {"destroy_context", DestroyContext},
      {"capture", [] { Capture(false); }},
      {"finalize_in_capture", [] { Capture(true); }},
      {"finalize_behind_kernel", FinalizeBehindKernel},
      {"stream_id", StreamId},
  };
  if (count != 2 || experiments.count(arguments[1]) == 0) {
    for (const auto& [name, run] : experiments) std::fprintf(stderr, "%s\n", name.c_str());
    return 2;
  }
  // Set from inside the process, as the profiler sets it.
  Dl_info probe;
  dladdr(dlsym(RTLD_DEFAULT, "ProbeNote"), &probe);
  setenv("CUDA_INJECTION64_PATH", probe.dli_fname, 1);
  ProbeNote("began", 0);
  experiments.at(arguments[1])();
}
