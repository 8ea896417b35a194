#include "viewer-export/model/label.h"

#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {

Label ParseLabel(std::string_view message) {
  using Tag = format::LabelTag;
  Label label;
  ForEachField<Tag>(message, [&](Tag tag, const WireField& field) {
    const auto number = static_cast<uint32_t>(field.number);
    // clang-format off
    switch (tag) {
      case Tag::kName: label.name = Name(field.Text()); break;
      case Tag::kDomain: label.domain = Name(field.Text()); break;
      case Tag::kColor: label.color = number; break;
      case Tag::kCategory: label.category = number; break;
      case Tag::kCategoryName: label.category_name = Name(field.Text()); break;
      case Tag::kPayloadType: label.payload_type = format::PayloadType{number}; break;
      case Tag::kApi: label.api = format::Api{number}; break;
      case Tag::kRole: label.role = static_cast<format::Role>(number); break;
      case Tag::kKernel: label.kernel = Name(field.Text()); break;
      case Tag::kCaptured: label.captured = number != 0; break;
      case Tag::kDevice: label.device = number; break;
      case Tag::kContext: label.context = number; break;
      case Tag::kStream: label.stream = number; break;
      case Tag::kGridX: label.grid[0] = number; break;
      case Tag::kGridY: label.grid[1] = number; break;
      case Tag::kGridZ: label.grid[2] = number; break;
      case Tag::kBlockX: label.block[0] = number; break;
      case Tag::kBlockY: label.block[1] = number; break;
      case Tag::kBlockZ: label.block[2] = number; break;
      case Tag::kRegisters: label.registers = number; break;
      case Tag::kStaticSharedBytes: label.static_shared_bytes = number; break;
      case Tag::kDynamicSharedBytes: label.dynamic_shared_bytes = number; break;
      case Tag::kDirection: label.direction = format::Direction{number}; break;
      case Tag::kSourceMemory: label.source_memory = format::Memory{number}; break;
      case Tag::kTargetMemory: label.target_memory = format::Memory{number}; break;
      case Tag::kSourceDevice: label.source_device = number; break;
      case Tag::kTargetDevice: label.target_device = number; break;
      case Tag::kScope: label.scope = format::Scope{number}; break;
      case Tag::kInputShapes: label.input_shapes = Name(field.Text()); break;
      case Tag::kDeviceType: label.device_type = number; break;
      case Tag::kTransfer: label.transfer = format::TransferType{number}; break;
      case Tag::kCommunicator: label.communicator = field.number; break;
      case Tag::kCommunicatorSize: label.communicator_size = number; break;
      case Tag::kBlocking: label.blocking = number != 0; break;
      case Tag::kUuid: label.uuid = Name(field.Text()); break;
      case Tag::kGpuInstance: label.gpu_instance = number; break;
      case Tag::kComputeInstance: label.compute_instance = number; break;
      case Tag::kStreamType: label.stream_type = format::StreamType{number}; break;
      default: break;
    }
    // clang-format on
  });
  return label;
}

}  // namespace gpuprof
