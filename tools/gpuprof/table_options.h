#pragma once

#include <string_view>
#include <vector>

#include "tools/gpuprof/commands.h"
#include "viewer-export/reports/summary.h"

namespace gpuprof {

inline constexpr size_t kDefaultTableRows = 40;

// The values of --by.
std::vector<std::string_view> DimensionNames();

// The rows that --limit allows, which are all for 0. Throws UsageError.
size_t LimitOf(const Arguments& arguments, size_t default_limit);

// The options that `summary` and `convert` share. Throws UsageError.
SummaryOptions SummaryOptionsOf(const Arguments& arguments, size_t default_limit);

}  // namespace gpuprof
