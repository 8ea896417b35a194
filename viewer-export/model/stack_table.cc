#include "viewer-export/model/stack_table.h"

#include "collector/format/schema.h"

namespace gpuprof {

const StackTable::NumberedModule* StackTable::Intern(Module module) {
  return &*modules_.try_emplace(std::move(module), modules_.size() + 1).first;
}

StackId StackTable::Add(StackId caller, const NumberedModule* module, uint64_t address) {
  const uint16_t depth = (*this)[caller].depth + 1;
  if (depth > kMaxDepth) {
    ++too_deep_;
    return caller;
  }
  uint32_t& location = location_ids_.At(address, module == nullptr ? 0 : module->second);
  if (location == 0) {
    location = locations_.size();
    locations_.push_back({module == nullptr ? nullptr : &module->first, address});
  }
  uint32_t& node = node_ids_.At(location, Raw(caller));
  if (node == 0) {
    node = nodes_.size();
    const bool is_broken =
        (*this)[caller].is_broken || (module == nullptr && address == format::kUnwindFailedFrame);
    nodes_.push_back({caller, location, depth, is_broken});
  }
  return StackId{node};
}

}  // namespace gpuprof
