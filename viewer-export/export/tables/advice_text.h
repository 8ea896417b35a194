#pragma once

#include <string>

#include "viewer-export/base/output.h"
#include "viewer-export/reports/common/table.h"

namespace gpuprof {

// "saves at most 1.20 s (30%)", for a row of the advice report.
std::string SavingInWords(const Row& finding);
// What it means that the advice report has no rows.
std::string NoFindingsInWords(const Table& advice);

// The rows of the advice report for people: a heading and a paragraph each, wrapped to `width`.
void WriteAdvice(const Table& table, size_t width, Output& output);

}  // namespace gpuprof
