#include "viewer-export/derive/gpu_ids.h"

#include "viewer-export/model/gpu_id.h"

namespace gpuprof {

Gpu GpuIds::Describe(DeviceId device) const {
  const auto found = context_->names.device_labels.find(device);
  const Label* described = found != context_->names.device_labels.end() ? found->second : nullptr;
  const Process& process = context_->trace.process;
  const Name id = GpuId(process, device, described);
  return {.id = id,
          .uuid = described != nullptr ? described->uuid : Name(),
          .number_in_rank = job_.gpus->NumberOf(id, process.rank).value_or(device),
          .number_in_job = job_.gpus->NumberOf(id, std::nullopt).value_or(device),
          .shared = job_.gpus->SharedOf(id)};
}

}  // namespace gpuprof
