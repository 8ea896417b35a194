#include "viewer-export/model/allocation.h"

#include <fmt/core.h>

namespace gpuprof {
namespace {

constexpr uint32_t kTorchHost = 0, kTorchCuda = 1;

}  // namespace

std::optional<DeviceId> MemoryLocation::Gpu() const {
  const bool is_gpu = kind == Kind::kGpu || (kind == Kind::kTensors && device_type == kTorchCuda);
  return is_gpu ? std::optional(device) : std::nullopt;
}

std::string MemoryLocation::Text() const {
  if (kind == Kind::kGpu) return fmt::format("GPU {}", device);
  if (kind == Kind::kPinned) return "host pinned";
  if (kind == Kind::kManaged) return "managed";
  if (kind == Kind::kUnknown) return "unknown";
  if (device_type == kTorchHost) return "host tensors";
  if (device_type == kTorchCuda) return fmt::format("GPU {} tensors", device);
  return fmt::format("device {}:{} tensors", device_type, device);
}

}  // namespace gpuprof
