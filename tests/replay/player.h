// Replays one recorded process in this one.
#pragma once

#include "tests/replay/recording.h"

namespace gpuprof::replay {

// Leaves the clock at the process's last recorded time.
void Play(Process& process, const std::map<uint32_t, standin::DeviceInfo>& devices);

}  // namespace gpuprof::replay
