#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "viewer-export/base/name.h"
#include "viewer-export/model/stack_table.h"

namespace gpuprof {

struct SourceFrame {
  Name function;
  Name file;  // Empty without debug information.
  uint32_t line = 0;

  // False for a module and offset.
  bool IsNamed() const { return function.View().find("+0x") == std::string_view::npos; }
};

// The functions at one address: the one that was called, then those inlined into it.
using SourceFrames = std::vector<SourceFrame>;

inline constexpr size_t kMaxInlineDepth = 128;

// Compares two answers for one address: lines are better than a name, and that than an offset.
inline bool IsMoreDetailed(const SourceFrames& a, const SourceFrames& b) {
  return std::pair(a[0].line != 0, a[0].IsNamed()) > std::pair(b[0].line != 0, b[0].IsNamed());
}

using ResolvedAddresses = std::map<Module, std::map<uint64_t, SourceFrames>>;

// What the recorder copied from the modules' symbol tables, by each function's start.
struct RecordedFunction {
  uint64_t size;
  std::string symbol;
};
// Generated code has an empty Module, and its functions may overlap.
using RecordedFunctions = std::map<Module, std::multimap<uint64_t, RecordedFunction>>;

// Null if the address is not there.
inline const SourceFrames* FindResolved(const ResolvedAddresses& resolved, const Module& module,
                                        uint64_t address) {
  const auto addresses = resolved.find(module);
  if (addresses == resolved.end()) return nullptr;
  const auto frames = addresses->second.find(address);
  return frames == addresses->second.end() ? nullptr : &frames->second;
}

}  // namespace gpuprof
