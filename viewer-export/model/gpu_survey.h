// Finds the GPUs that a trace names, for whichever pass goes through all of it first.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "viewer-export/model/gpu_id.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

class GpuSurvey {
 public:
  void AddDevice(const Label& described) { described_[described.device] = described; }
  void AddWork(DeviceId device) { worked_.insert(device); }

  // A recorder that gave no UUID will give none later.
  bool IsInVain() const {
    const auto lacks_uuid = [](const auto& entry) { return entry.second.uuid.Empty(); };
    return !described_.empty() && std::ranges::all_of(described_, lacks_uuid);
  }

  Survey::Gpus Of(const Process& process) const {
    Survey::Gpus gpus;
    for (const auto& [device, label] : described_) {
      if (label.uuid.Empty()) continue;
      gpus[device] = {GpuId(process, device, &label), worked_.contains(device)};
    }
    return gpus;
  }

 private:
  std::map<DeviceId, Label> described_;
  std::set<DeviceId> worked_;
};

}  // namespace gpuprof
