#include "viewer-export/derive/launch_queue.h"

#include <map>

namespace gpuprof {

// An operation without a launch was never seen queued. A clock error cannot queue one after its
// start.
void LaunchQueue::OnOperation(const Operation& operation, const Call* launch) {
  if (!is_demanded_ || launch == nullptr) return;
  const Label& label = *operation.label;
  edges_.Add(
      {std::min(launch->Start(), operation.start), label.device, label.StreamOrDefault(), false});
  edges_.Add({operation.start, label.device, label.StreamOrDefault(), true});
}

// Unless it was demanded, it stays unsorted, and so reading it breaks an invariant.
void LaunchQueue::End() {
  if (is_demanded_) edges_.Sort();
}

void LaunchQueue::ForgetTrace() {
  is_demanded_ = false;
  edges_.Clear();
}

void LaunchQueue::ForEachChange(const std::function<void(const QueueChange&)>& visit) const {
  std::map<std::pair<DeviceId, StreamId>, uint64_t> depths;
  edges_.ForEach([&](const Edge& edge) {
    uint64_t& depth = depths[{edge.device, edge.stream}];
    visit({edge.time, edge.device, edge.stream, edge.is_start ? --depth : ++depth});
  });
}

uint64_t LaunchQueue::Gauge::At(RunTime time) {
  for (; edges_.Front() != nullptr && edges_.Front()->time <= time; edges_.Pop()) {
    edges_.Front()->is_start ? --depth_ : ++depth_;
  }
  return depth_;
}

}  // namespace gpuprof
