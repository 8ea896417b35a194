#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "tools/gpuprof/commands.h"
#include "viewer-export/reports/summary.h"

namespace gpuprof {

inline constexpr size_t kDefaultTableRows = 40;

// The values of --by.
std::vector<std::string_view> DimensionNames();

// For each value of --by whose column is empty or missing in all the tables.
void WarnOfUnusedSplits(const RowOptions& options, std::span<const Table> tables);

// The rows that --limit allows, which are all for 0. Throws UsageError.
size_t LimitOf(const Arguments& arguments, size_t default_limit);

// The options that `summary` and `convert` share. Throws UsageError.
SummaryOptions SummaryOptionsOf(const Arguments& arguments, size_t default_limit);

}  // namespace gpuprof
