#include "viewer-export/model/gpu_id.h"

#include <fmt/core.h>

#include <algorithm>

namespace gpuprof {

std::string UuidWithInstance(const Label& described) {
  if (!described.gpu_instance) return std::string(described.uuid.View());
  return fmt::format("{}/{}/{}", described.uuid.View(), *described.gpu_instance,
                     described.compute_instance.value_or(0));
}

Name GpuId(const Process& process, DeviceId device, const Label* described) {
  if (described == nullptr || described->uuid.Empty()) {
    return Name(
        fmt::format("{}:rank {}:pid {}:{}", process.host, process.rank, process.pid, device));
  }
  return Name(fmt::format("{}:{}", process.host, UuidWithInstance(*described)));
}

std::string WithShortUuid(std::string_view text) {
  constexpr std::string_view kLaterGroups = "-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  const auto fits = [](char letter, char pattern) { return (letter == '-') == (pattern == '-'); };
  std::string shortened(text);
  const auto groups = std::ranges::search(shortened, kLaterGroups, fits);
  shortened.erase(groups.begin(), groups.end());
  return shortened;
}

}  // namespace gpuprof
