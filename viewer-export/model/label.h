#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "collector/format/schema.h"
#include "viewer-export/base/name.h"
#include "viewer-export/model/ids.h"

namespace gpuprof {

// A longer name is cut to this.
inline constexpr size_t kMaxNameBytes = 16 << 10;

// What the events of one sort share. The Label message of trace.proto explains the members.
struct Label {
  uint32_t index = 0;  // Dense, and unique among the labels of one trace.

  Name name;
  Name domain;
  Name category_name;
  Name kernel;
  std::optional<uint32_t> color;
  uint32_t category = 0;
  format::PayloadType payload_type{};

  format::Api api{};
  format::Role role{};
  bool captured = false;

  DeviceId device{};
  uint32_t context = 0;
  std::optional<StreamId> stream;
  std::array<uint32_t, 3> grid{};
  std::array<uint32_t, 3> block{};
  uint32_t registers = 0;
  uint32_t static_shared_bytes = 0;
  uint32_t dynamic_shared_bytes = 0;

  format::Direction direction{};
  format::Memory source_memory{};
  format::Memory target_memory{};
  DeviceId source_device{};
  DeviceId target_device{};

  format::Scope scope{};
  Name input_shapes;
  uint32_t device_type = 0;

  format::TransferType transfer{};
  CommunicatorId communicator{};
  uint32_t communicator_size = 0;
  bool blocking = false;
  bool unnumbered = false;
  bool peer_is_member = false;  // Events are decoded with ranks of the job in any case.

  Name uuid;
  std::optional<uint32_t> gpu_instance, compute_instance;
  format::StreamType stream_type{};
  format::State state{};

  bool operator==(const Label&) const = default;
  StreamId StreamOrDefault() const { return stream.value_or(StreamId{}); }
  bool IsWait() const {
    using enum format::Api;
    return api == kOsRuntime || api == kPause || api == kBlocked;
  }
};

}  // namespace gpuprof
