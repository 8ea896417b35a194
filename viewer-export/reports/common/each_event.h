// --each: a row for each event, in place of one for each name.
#pragma once

#include "viewer-export/reports/common/report.h"

namespace gpuprof {

enum class EventSort : uint8_t { kKernels, kOperators, kRanges };

Report& ListEach(EventSort sort, Facts& facts, const RowOptions& options);

}  // namespace gpuprof
