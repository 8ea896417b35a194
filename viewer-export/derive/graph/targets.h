// The names that a user gives to `whatif`, and how they match those of the reports.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <string_view>
#include <vector>

#include "viewer-export/base/name.h"

namespace gpuprof {

// Whether `typed` is `shown`, which it may be without its parameters, file and line, return type,
// template arguments or scopes.
bool NameMatches(std::string_view shown, std::string_view typed);

// Whether `site` is at `typed`, which is "file:line" with or without a folder.
bool HasFileAndLine(std::string_view site, std::string_view typed);

// Functions and single ranges are too many to keep with each cost, so a graph is told beforehand
// which will be asked for.
struct Targets {
  static constexpr size_t kMost = 64;

  std::vector<Name> names;
  std::set<Name> seen;  // All that were compared with them, for suggestions.

  bool Any() const {
    return std::ranges::any_of(names, [](Name name) { return !name.Empty(); });
  }
  // A bit for each of `names` that matches.
  uint64_t Matching(Name shown);
};

constexpr uint64_t TargetBit(size_t index) {
  return index < Targets::kMost ? uint64_t{1} << index : 0;
}

}  // namespace gpuprof
