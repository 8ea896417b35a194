#pragma once

#include "viewer-export/base/output.h"
#include "viewer-export/reports/common/table.h"

namespace gpuprof {

// The rows of the advice report for people: a heading and a paragraph each, wrapped to `width`.
void WriteAdvice(const Table& table, size_t width, Output& output);

}  // namespace gpuprof
