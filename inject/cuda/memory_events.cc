#include "inject/cuda/memory_events.h"

#include "inject/session/threads.h"

namespace gpuprof::cuda {

void RecordMemoryEffect(const Cupti& cupti, CUcontext context, const MemoryEffect& effect) {
  PendingEvent event(effect.kind);
  if (effect.address != 0) event.Set(Field::kAddress, effect.address);
  if (effect.handle != 0) event.Set(Field::kId, effect.handle);
  if (effect.bytes) event.Set(Field::kBytes, *effect.bytes);
  if (effect.kind == Kind::kCudaAllocate) {
    const ErrnoGuard errno_guard;
    const bool on_device =
        effect.memory == format::Memory::kDevice || effect.memory == format::Memory::kArray;
    uint32_t device = effect.device.value_or(0), context_id = 0;
    // An allocation had better have no location than the wrong device.
    if (!on_device || effect.device || cupti.GetDeviceId(context, &device) == CUPTI_SUCCESS) {
      event.attributes.AddNumber(LabelTag::kTargetMemory, effect.memory);
      event.attributes.AddNumber(LabelTag::kDevice, device);
    }
    if (!effect.outlives_context && context != nullptr &&
        cupti.GetContextId(context, &context_id) == CUPTI_SUCCESS) {
      event.attributes.AddNumber(LabelTag::kContext, context_id);
    }
  }
  Record(event);
}

void RecordContextEnd(const Cupti& cupti, CUcontext context) {
  const ErrnoGuard errno_guard;
  uint32_t id = 0;
  if (!Recording() || cupti.GetContextId(context, &id) != CUPTI_SUCCESS) return;
  PendingEvent event(Kind::kContextEnd);
  event.attributes.AddNumber(LabelTag::kContext, id);
  Record(event);
}

}  // namespace gpuprof::cuda
