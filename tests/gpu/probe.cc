#include "tests/gpu/programs/probe.h"

#include <cupti.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <string>

#define CUPTI(index, function) \
  reinterpret_cast<decltype(&(function))>(dlsym(libraries.at(index), #function))

namespace gpuprof::probe {
namespace {

constexpr size_t kBufferBytes = 1 << 20;

std::array<void*, 2> libraries;  // Null if absent, refused or finalized.
std::array<CUpti_SubscriberHandle, 2> subscribers;
std::atomic<bool> finalize_at_next_exit;
std::mutex buffer_mutex;

int64_t Realtime() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

FILE* Open(const char* extension) {
  FILE* file = std::fopen((Variable("PROBE_OUTPUT") + extension).c_str(), "w");
  if (file != nullptr) return file;
  std::perror("probe: PROBE_OUTPUT");
  std::abort();
}

// Flushed at once, because some experiments are expected to crash.
[[gnu::format(printf, 2, 3)]] void Log(const char* event, const char* members, ...) {
  static FILE* const file = Open(".jsonl");
  flockfile(file);
  std::fprintf(file, R"({"event":"%s","time":%)" PRId64 ",", event, Realtime());
  va_list arguments;
  va_start(arguments, members);
  std::vfprintf(file, members, arguments);
  va_end(arguments);
  std::fputs("}\n", file);
  std::fflush(file);
  funlockfile(file);
}

void OnRequest(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::calloc(kBufferBytes, 1));
  *size = kBufferBytes;
  *max_records = std::strtoul(Variable("PROBE_MAX_RECORDS").c_str(), nullptr, 10);
}

// Buffers are never freed: one of them may be another client's.
template <size_t kLibrary>
void OnComplete(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_bytes) {
  static const auto next_record = CUPTI(kLibrary, cuptiActivityGetNextRecord);
  static FILE* const file = Open(kLibrary == 0 ? ".buffers" : ".second.buffers");
  const std::lock_guard lock(buffer_mutex);
  Log("buffer", R"("library":%zu,"bytes":%zu)", kLibrary, valid_bytes);
  std::fwrite(buffer, 1, valid_bytes, file);
  std::fflush(file);
  CUpti_Activity* record = nullptr;
  while (next_record(buffer, valid_bytes, &record) == CUPTI_SUCCESS) {
    const ptrdiff_t offset = reinterpret_cast<uint8_t*>(record) - buffer;
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      Log("record", R"("offset":%td,"kind":%d)", offset, record->kind);
      continue;
    }
    const auto& kernel = *reinterpret_cast<CUpti_ActivityKernel9*>(record);
    Log("kernel",
        R"("library":%zu,"offset":%td,"name":"%s","start":%)" PRIu64 R"(,"end":%)" PRIu64
        R"(,"stream":%u,"correlation":%u,"graph_node":%)" PRIu64,
        kLibrary, offset, kernel.name != nullptr ? kernel.name : "", kernel.start, kernel.end,
        kernel.streamId, kernel.correlationId, kernel.graphNodeId);
  }
}

void Finalize() {
  const int64_t start = Realtime();
  CUPTI(0, cuptiUnsubscribe)(subscribers[0]);
  ProbeNote("finalize_result", CUPTI(0, cuptiFinalize)());
  ProbeNote("finalize_ns", Realtime() - start);
  libraries[0] = nullptr;
}

void OnCallback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain != CUPTI_CB_DOMAIN_RUNTIME_API && domain != CUPTI_CB_DOMAIN_DRIVER_API) {
    return Log("notice", R"("domain":%d,"id":%u)", domain, id);
  }
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  const bool exiting = call.callbackSite == CUPTI_API_EXIT;
  Log(exiting ? "exit" : "enter",
      R"("domain":%d,"id":%u,"name":"%s","correlation":%u,"has_parameters":%d)", domain, id,
      call.functionName, call.correlationId, call.functionParams != nullptr);
  const bool outermost = domain == CUPTI_CB_DOMAIN_RUNTIME_API;
  if (exiting && outermost && finalize_at_next_exit.exchange(false)) Finalize();
}

void Start(size_t index, const std::string& path) {
  libraries.at(index) = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (libraries.at(index) == nullptr) {
    std::fprintf(stderr, "probe: %s\n", dlerror());
    std::abort();
  }
  uint32_t version = 0;
  CUPTI(index, cuptiGetVersion)(&version);
  const CUptiResult result =
      CUPTI(index, cuptiSubscribe)(&subscribers.at(index), OnCallback, nullptr);
  Log("subscribe", R"("library":%zu,"version":%u,"result":%d)", index, version, result);
  if (result != CUPTI_SUCCESS) {
    libraries.at(index) = nullptr;
    return;
  }
  CUPTI(index, cuptiActivityRegisterCallbacks)(OnRequest,
                                               index == 0 ? OnComplete<0> : OnComplete<1>);
  for (const auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                          CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET,
                          CUPTI_ACTIVITY_KIND_DEVICE, CUPTI_ACTIVITY_KIND_CONTEXT}) {
    CUPTI(index, cuptiActivityEnable)(kind);
  }
  for (const auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API,
                            CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CB_DOMAIN_STATE}) {
    CUPTI(index, cuptiEnableDomain)(1, subscribers.at(index), domain);
  }
}

void Flush(uint32_t flags) {
  if (libraries[0] != nullptr) CUPTI(0, cuptiActivityFlushAll)(flags);
  if (libraries[1] != nullptr) CUPTI(1, cuptiActivityFlushAll)(flags);
}

}  // namespace

extern "C" {

int InitializeInjection() {
  static std::atomic<bool> started;
  if (started.exchange(true)) return 1;
  const std::string paths = Variable("PROBE_CUPTI");
  const size_t colon = paths.find(':');
  Start(0, paths.substr(0, colon));
  if (colon != std::string::npos) Start(1, paths.substr(colon + 1));
  std::atexit([] { Flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
  return 1;
}

void ProbeNote(const char* name, int64_t value) {
  Log("note", R"("name":"%s","value":%)" PRId64, name, value);
}

void ProbeFlush() { Flush(0); }

void ProbeFinalizeAtNextExit() { finalize_at_next_exit = true; }

int64_t ProbeStreamId(void* context, void* stream) {
  uint32_t id = 0;
  if (libraries[0] == nullptr) return -1;
  const CUptiResult result = CUPTI(0, cuptiGetStreamIdEx)(static_cast<CUcontext>(context),
                                                          static_cast<CUstream>(stream), 0, &id);
  return result == CUPTI_SUCCESS ? int64_t{id} : -int64_t{result};
}

}  // extern "C"
}  // namespace gpuprof::probe
