#pragma once

#include <span>

#include "viewer-export/base/output.h"
#include "viewer-export/reports/common/table.h"
#include "viewer-export/reports/common/verdict.h"

namespace gpuprof {

inline constexpr size_t kDefaultWidth = 120;

// A cell as people read it, with its unit, and safe for a terminal.
std::string CellText(const Cell& cell, const Column& column);
// The columns that people see in a grid, where there is room for all.
std::vector<size_t> ShownColumns(const Table& table);

// For people: readable units, and names shortened and columns left out to fit `width`.
void WriteText(const Table& table, size_t width, Output& output);
// Those of `tables` that have rows. If they `are_all`, and not the user's choice, the findings come
// first, and none means that the run is empty.
void WriteText(std::span<const Table> tables, size_t width, Output& output, bool are_all = true);

// Ends with an empty line, unless there is nothing to say.
void WriteText(std::span<const Verdict::Section> verdict, size_t width, Output& output);

// "Run 4f1c: ...", and for a summary with a verdict a pointer to `last` if that would help.
void WriteHeading(const Run& run, Traces traces, bool with_verdict, Output& output);

void WriteCsv(const Table& table, Output& output);

// An array of row objects.
void WriteJson(const Table& table, Output& output);
// An object with such an array under each table's name.
void WriteJson(std::span<const Table> tables, Output& output);

}  // namespace gpuprof
