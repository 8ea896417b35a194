// The page of `gpuprof diff --format html`: one file, with no script.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "viewer-export/base/output.h"
#include "viewer-export/reports/common/table.h"
#include "viewer-export/reports/diff/latencies.h"

namespace gpuprof {

// No text here is escaped.
struct DiffPage {
  struct Chart {
    const Latencies *before, *after;
  };

  std::string before, after;    // The two runs.
  std::string_view gate_title;  // Empty without a gate.
  std::vector<std::string> gate_lines, warnings;
  std::vector<Chart> charts;
  std::span<const Table> tables;  // Each has the columns before_ns, after_ns and verdict.
};

// Finishes the output.
void WriteDiffPage(const DiffPage& page, Output& output);

}  // namespace gpuprof
