#include "inject/cuda/stream_tracker.h"

#include "inject/session/threads.h"

namespace gpuprof::cuda {

using format::SyncField;

void StreamTracker::OnReturn(const ApiCallback& call, CUcontext context, bool is_recorded) {
  using enum CallTraits::Effect;
  const CallTraits::Effect effect = call.traits.effect;
  const std::optional<CUstream> stream = call.Stream();
  const std::optional<CUevent> event = call.CudaEvent();
  if (effect == kEndsStreamCapture || effect == kDestroysStream) {
    stream_captures_.End(stream.value_or(nullptr));
  }
  if (effect == kDestroysStream || effect == kDestroysContext) stream_ids_.Forget();
  if (call.Result() != 0) return;

  bool adds_to_graph = false;
  if (effect == kBeginsStreamCapture) {
    WithoutThrowing([&] { stream_captures_.Begin(stream.value_or(nullptr)); });
  } else if (AnyStreamCaptureIsOpen() && stream &&
             (effect == kRecordsEvent || effect == kMakesStreamWait)) {
    WithoutThrowing([&] {
      adds_to_graph = effect == kRecordsEvent
                          ? stream_captures_.Record(*stream, event.value_or(nullptr))
                          : stream_captures_.Wait(*stream, event.value_or(nullptr));
    });
  }
  if (!is_recorded) return;
  switch (effect) {
    case kRecordsEvent:
      // Replays of a graph may record this event unseen, so what it stood for is no longer known.
      return RecordSync(adds_to_graph ? Kind::kEventDestroy : Kind::kEventRecord, call, context);
    case kDestroysEvent:
      return RecordSync(Kind::kEventDestroy, call, context);
    case kMakesStreamWait:
      if (!adds_to_graph) RecordSync(Kind::kStreamWaitsForEvent, call, context);
      return;
    case kAwaitsEvent:
    case kQueriesEvent:
      return RecordSync(Kind::kThreadWaitedForEvent, call, context);
    case kAwaitsStream:
    case kQueriesStream:
      return RecordSync(Kind::kThreadWaitedForStream, call, context);
    case kAwaitsContext:
      return RecordSync(Kind::kThreadWaitedForContext, call, context);
    default:
      return;
  }
}

void StreamTracker::RecordSync(Kind kind, const ApiCallback& call, CUcontext context) {
  PendingEvent event(kind);
  event.Set(SyncField::kCall, log_.Widen(call.data.correlationId));
  if (const CUevent handle = call.CudaEvent().value_or(nullptr)) {
    event.Set(SyncField::kEvent, reinterpret_cast<uintptr_t>(handle));
  }
  const std::optional<CUstream> stream = call.Stream();
  if (const auto id = stream ? stream_ids_.Of(context, *stream) : std::nullopt) {
    event.attributes.AddNumber(LabelTag::kStream, *id);
  }
  if (kind == Kind::kThreadWaitedForContext) {
    // CUDA 13's cuCtxSynchronize may name another context than the thread's.
    const bool may_name = call.domain == CUPTI_CB_DOMAIN_DRIVER_API &&
                          call.id == CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize_v2;
    const CUcontext named = may_name ? call.Parameter<CUcontext>(0) : nullptr;
    if (named != nullptr) context = named;
    const ErrnoGuard errno_guard;
    uint32_t id = 0;
    if (context != nullptr && cupti_.GetContextId(context, &id) == CUPTI_SUCCESS) {
      event.attributes.AddNumber(LabelTag::kContext, id);
    }
  }
  Record(event);
}

}  // namespace gpuprof::cuda
