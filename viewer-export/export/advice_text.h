#pragma once

#include "viewer-export/analysis/table.h"
#include "viewer-export/export/output.h"

namespace gpuprof {

// The rows of the advice report for people: a heading and a paragraph each, wrapped to `width`.
void WriteAdvice(const Table& table, size_t width, Output& output);

}  // namespace gpuprof
