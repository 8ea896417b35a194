#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/format/index_map.h"
#include "viewer-export/model/ids.h"

namespace gpuprof {

// A binary, or a Python function. The Module message of trace.proto explains the members.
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
    uint16_t depth;
    bool is_broken;  // It leads to code that could not be unwound.
  };

  using NumberedModule = std::pair<const Module, uint32_t>;  // Numbered from 1.

  static constexpr uint32_t kMaxDepth = 512;

  // One thread adds to the table, and holds this meanwhile. Any other holds it while it reads.
  std::unique_lock<std::mutex> Lock() const { return std::unique_lock(mutex_); }

  const NumberedModule* Intern(Module module);
  // The stack that has this frame inside `caller`. `module` may be null.
  StackId Add(StackId caller, const NumberedModule* module, uint64_t address);

  const Node& operator[](StackId id) const { return nodes_[Raw(id)]; }
  const std::vector<Location>& Locations() const { return locations_; }
  // Frames that were dropped for lying deeper than kMaxDepth.
  uint64_t TooDeep() const { return too_deep_; }

 private:
  mutable std::mutex mutex_;
  std::map<Module, uint32_t> modules_;
  std::vector<Location> locations_{1};
  std::vector<Node> nodes_{1};
  format::IndexMap location_ids_, node_ids_;
  uint64_t too_deep_ = 0;
};

}  // namespace gpuprof
