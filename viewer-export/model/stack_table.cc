#include "viewer-export/model/stack_table.h"

#include <protozero/pbf_builder.hpp>

#include "collector/format/schema.h"
#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {

using format::FrameTag;
using format::ModuleTag;
using format::StacksTag;

Module ParseModule(std::string_view message) {
  Module module;
  ForEachField<ModuleTag>(message, [&](ModuleTag tag, const WireField& field) {
    if (tag == ModuleTag::kPath) module.path = field.Text();
    if (tag == ModuleTag::kBuildId) module.build_id = field.Text();
    if (tag == ModuleTag::kFileSize) module.file_size = field.number;
    if (tag == ModuleTag::kModifiedAt) module.modified_at = field.number;
    if (tag == ModuleTag::kIsProfiler) module.is_profiler = field.number != 0;
    if (tag == ModuleTag::kFunction) module.function = field.Text();
  });
  return module;
}

std::string EncodeModule(const Module& module) {
  std::string message;
  protozero::pbf_builder<ModuleTag> builder(message);
  builder.add_bytes(ModuleTag::kPath, module.path);
  builder.add_bytes(ModuleTag::kBuildId, module.build_id);
  builder.add_uint64(ModuleTag::kFileSize, module.file_size);
  builder.add_uint64(ModuleTag::kModifiedAt, module.modified_at);
  builder.add_bool(ModuleTag::kIsProfiler, module.is_profiler);
  return message;
}

std::vector<StackId> StackTable::AddFrame(std::string_view frame_message) {
  std::vector<const Modules::value_type*> modules{nullptr};
  std::string_view stacks;
  ForEachField<FrameTag>(frame_message, [&](FrameTag tag, const WireField& field) {
    if (tag == FrameTag::kStacks) stacks = field.bytes;
    if (tag != FrameTag::kModules) return;
    modules.push_back(&*modules_.try_emplace(ParseModule(field.bytes), modules_.size() + 1).first);
  });

  Varints distances, module_indexes, addresses;
  ForEachField<StacksTag>(stacks, [&](StacksTag tag, const WireField& field) {
    if (tag == StacksTag::kParentDistance) distances = Varints(field.bytes);
    if (tag == StacksTag::kModule) module_indexes = Varints(field.bytes);
    if (tag == StacksTag::kAddress) addresses = Varints(field.bytes);
  });
  std::vector<StackId> ids{0};
  while (!distances.Empty()) {
    const StackId caller = Indexed(ids, ids.size() - distances.Next());
    ids.push_back(Add(caller, Indexed(modules, module_indexes.Next()), addresses.Next()));
  }
  return ids;
}

StackId StackTable::Add(StackId caller, const Modules::value_type* module, uint64_t address) {
  const uint32_t depth = nodes_[caller].depth + 1;
  if (depth > format::kMaxStackDepth) {
    ++too_deep_;
    return caller;
  }
  uint32_t& location = location_ids_.At(address, module == nullptr ? 0 : module->second);
  if (location == 0) {
    location = locations_.size();
    locations_.push_back({module == nullptr ? nullptr : &module->first, address});
  }
  uint32_t& node = node_ids_.At(location, caller);
  if (node == 0) {
    node = nodes_.size();
    nodes_.push_back({caller, location, depth});
  }
  return node;
}

}  // namespace gpuprof
