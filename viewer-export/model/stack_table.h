#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/format/index_map.h"

namespace gpuprof {

// The Module message of trace.proto.
struct Module {
  std::string path;
  std::string build_id;
  uint64_t file_size = 0;
  uint64_t modified_at = 0;
  bool is_profiler = false;
  std::optional<std::string> function;  // Set for a Python function, whose addresses are lines.

  std::string_view FileName() const { return std::string_view(path).substr(path.rfind('/') + 1); }
  bool HasSymbols() const { return !is_profiler && !function && !path.starts_with('['); }
  auto operator<=>(const Module&) const = default;
};

// Throws MalformedMessage.
Module ParseModule(std::string_view message);
std::string EncodeModule(const Module& module);

// The innermost node of a stack in a StackTable, or 0 for none.
using StackId = uint32_t;

// The distinct stacks of one trace, as a tree of addresses.
class StackTable {
 public:
  struct Location {
    const Module* module;  // Null as in trace.proto's Stacks.
    uint64_t address;
  };
  struct Node {
    StackId caller;
    uint32_t location;
    uint32_t depth;
  };

  // Adds a frame's stacks, and returns the id of each of its nodes, with 0 at index 0.
  // Throws MalformedMessage.
  std::vector<StackId> AddFrame(std::string_view frame_message);

  const Node& operator[](StackId id) const { return nodes_[id]; }
  const std::vector<Location>& Locations() const { return locations_; }
  // Frames that were dropped for lying deeper than any writer goes.
  uint64_t TooDeep() const { return too_deep_; }

 private:
  using Modules = std::map<Module, uint32_t>;  // Numbered from 1.

  StackId Add(StackId caller, const Modules::value_type* module, uint64_t address);

  Modules modules_;
  std::vector<Location> locations_{1};
  std::vector<Node> nodes_{1};
  format::IndexMap location_ids_, node_ids_;
  uint64_t too_deep_ = 0;
};

}  // namespace gpuprof
