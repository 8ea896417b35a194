// Cuts a whole summary down to its first screen.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "viewer-export/reports/summary.h"

namespace gpuprof {

// Keeps the first findings, and the first rows of the few tables that bear on the verdict. `limit`
// replaces both counts. Returns the names of the tables with rows that it left out.
std::vector<std::string_view> Abridge(SummaryResult& summary, std::optional<size_t> limit);

}  // namespace gpuprof
