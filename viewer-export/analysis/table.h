// The one result type of all reports. export/ renders it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "viewer-export/read/name.h"

namespace gpuprof {

// Empty where a column does not apply to a row. Text is raw, and is escaped by each writer.
using Cell = std::variant<std::monostate, uint64_t, int64_t, double, Name>;
using Row = std::vector<Cell>;

// How a column is shown to people. CSV and JSON have the plain values.
enum class Unit { kText, kCode, kNumber, kNanoseconds, kBytes, kPercent, kRate };

struct Column {
  std::string_view name;
  Unit unit;
  // A narrow terminal loses the columns with the highest value first, and none with 0.
  int expendable = 0;
  bool hidden_if_blank = false;  // From people, when every cell is 0 or empty.
};

struct Table {
  std::string_view name;
  std::string_view title;
  std::vector<Column> columns;
  std::vector<Row> rows;
  size_t omitted_rows = 0;

  // Also finds "total_ns" as "total".
  std::optional<size_t> FindColumn(std::string_view column_name) const;
  // Numbers go from large to small and text from A to Z. Ties go by the columns from the left.
  // Rows after the first `most_rows` are omitted.
  void SortBy(size_t column, size_t most_rows);
  void Limit(size_t most_rows);
};

}  // namespace gpuprof
