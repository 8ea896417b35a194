#pragma once

#include "viewer-export/reports/common/table.h"
#include "viewer-export/base/output.h"

namespace gpuprof {

// The rows of the advice report for people: a heading and a paragraph each, wrapped to `width`.
void WriteAdvice(const Table& table, size_t width, Output& output);

}  // namespace gpuprof
