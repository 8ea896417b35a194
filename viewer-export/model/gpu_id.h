// What tells one GPU from another, whatever number a process calls it by.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "viewer-export/model/label.h"
#include "viewer-export/model/process.h"

namespace gpuprof {

// The UUID, followed under MIG by "/GI/CI", the ids of the GPU instance and the compute instance.
std::string UuidWithInstance(const Label& described);

// "host:" and then the above. Without a UUID in `described`, which may be null, it is
// "host:rank R:pid P:N", which no other process shares.
Name GpuId(const Process& process, DeviceId device, const Label* described);

// For people: of a UUID in `text`, only the first group of digits stays.
std::string WithShortUuid(std::string_view text);

}  // namespace gpuprof
