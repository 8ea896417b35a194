// Reads the payloads of NCCL's ranges, by the schemas that it registers. Lock-free.
#pragma once

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExtPayload.h>

#include <array>
#include <optional>
#include <span>

namespace gpuprof::nccl {

class Payload {
 public:
  // Ranks are those of the communicator.
  enum Entry : uint8_t {
    kCommunicator,
    kParent,
    kBytes,
    kRoot,
    kPeer,
    kRank,
    kRankCount,
    kDevice,
    kDeviceCount,
    kEntryCount
  };

  // Keeps no pointer into `schema`.
  static void Register(const nvtxPayloadSchemaAttr_t& schema);

  explicit Payload(std::span<const nvtxPayloadData_t> payloads);

  // Empty if the schema is unknown or lacks the entry, if the payload ends before it, and if it is
  // negative.
  std::optional<uint64_t> operator[](Entry entry) const { return values_[entry]; }

 private:
  std::array<std::optional<uint64_t>, kEntryCount> values_;
};

}  // namespace gpuprof::nccl
