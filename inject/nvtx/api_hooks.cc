// What the Python package calls, in tools/python/gpuprof/_annotations.py. It finds these by name,
// so it needs neither NVTX nor CUDA. Any thread of the program may call them.
#include "inject/linking/hook.h"
#include "inject/nvtx/ranges.h"
#include "inject/session/capture.h"
#include "inject/session/session.h"

namespace gpuprof::nvtx {
namespace {

bool TracesRanges() {
  EnsureStarted();
  return IsEnabled(Source::kNvtx);
}

bool CapturesOnRequest() {
  EnsureStarted();
  return ThePlan().settings.capture == CaptureMode::kProfilerApi;
}

}  // namespace
}  // namespace gpuprof::nvtx

// `payload` has the bits of a value of the nvtxPayloadType_t `payload_type`.
GPROF_EXPORT void gprof_range_push(const char* name, int32_t payload_type, uint64_t payload) {
  if (!gpuprof::nvtx::TracesRanges()) return;
  const nvtxEventAttributes_t attributes{.version = NVTX_VERSION,
                                         .size = sizeof attributes,
                                         .payloadType = payload_type,
                                         .payload = {.ullValue = payload},
                                         .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                         .message = {.ascii = name}};
  gpuprof::nvtx::PushEx(nullptr, &attributes);
}

GPROF_EXPORT void gprof_range_pop() {
  if (gpuprof::nvtx::TracesRanges()) gpuprof::nvtx::PopDefault();
}

// Unlike cudaProfilerStart and Stop these nest, since the blocks of several tasks may overlap.
GPROF_EXPORT void gprof_capture_begin() {
  if (gpuprof::nvtx::CapturesOnRequest()) gpuprof::BeginTrigger();
}

GPROF_EXPORT void gprof_capture_end() {
  if (gpuprof::nvtx::CapturesOnRequest()) gpuprof::EndTrigger();
}
