#include "viewer-export/derive/launch_queue.h"

#include <map>
#include <utility>

namespace gpuprof {

void LaunchQueue::Add(const Operation& operation, const Call* launch) {
  if (launch == nullptr) return;
  const uint32_t device = operation.label->device, stream = operation.label->stream.value_or(0);
  edges_.Add({QueuedAt(operation, *launch), device, stream, false});
  edges_.Add({operation.start, device, stream, true});
}

void LaunchQueue::Finish(const std::function<void(const QueueChange&)>& deliver) {
  std::map<std::pair<uint32_t, uint32_t>, uint64_t> depths;
  edges_.Drain([&](const Edge& edge) {
    uint64_t& depth = depths[{edge.device, edge.stream}];
    deliver({edge.time, edge.device, edge.stream, edge.is_start ? --depth : ++depth});
  });
}

}  // namespace gpuprof
