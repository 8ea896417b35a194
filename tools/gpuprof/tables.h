// How the commands that print tables do so.
#pragma once

#include <cstddef>

#include "tools/gpuprof/commands.h"
#include "viewer-export/base/output.h"
#include "viewer-export/reports/common/table.h"

namespace gpuprof {

enum class TableFormat { kTable, kCsv, kJson };

TableFormat FormatOf(const Arguments& arguments);  // Throws UsageError.
size_t TerminalWidth();
void WriteOne(const Table& table, TableFormat format, Output& output);

}  // namespace gpuprof
