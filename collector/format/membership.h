#pragma once

#include <cstddef>
#include <cstdint>

#include "collector/format/schema.h"

namespace gpuprof::format {

// With these, and the longest command, a Process message still fits in the spool.
inline constexpr size_t kMaxMemberships = 256, kMaxAncestors = 16;

// The Membership message of trace.proto explains the members.
struct Membership {
  Library library{};
  uint64_t group = 0;
  uint32_t rank = 0, size = 0;
  bool is_unique = false, gives_rank = false, is_spawned = false;

  bool operator==(const Membership&) const = default;
};

}  // namespace gpuprof::format
