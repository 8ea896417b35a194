#include "viewer-export/analysis/table.h"

#include <algorithm>
#include <string>

namespace gpuprof {

std::optional<size_t> Table::FindColumn(std::string_view column_name) const {
  const std::string with_unit = std::string(column_name) + "_ns";
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].name == column_name || columns[i].name == with_unit) return i;
  }
  return std::nullopt;
}

void Table::Limit(size_t most_rows) {
  if (rows.size() <= most_rows) return;
  omitted_rows += rows.size() - most_rows;
  rows.resize(most_rows);
}

void Table::SortBy(size_t column, size_t most_rows) {
  const bool is_text = columns[column].unit == Unit::kText || columns[column].unit == Unit::kCode;
  const auto comes_first = [&](const Row& a, const Row& b) {
    if (a[column] == b[column]) return a < b;
    return is_text ? a[column] < b[column] : b[column] < a[column];
  };
  if (rows.size() > most_rows) {
    std::ranges::partial_sort(rows, rows.begin() + most_rows, comes_first);
    Limit(most_rows);
  } else {
    std::ranges::sort(rows, comes_first);
  }
  columns[column].expendable = 0;
}

}  // namespace gpuprof
