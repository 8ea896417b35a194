#include "viewer-export/reports/common/table.h"

#include <algorithm>
#include <map>
#include <string>

namespace gpuprof {

void Table::ForEachRow(const std::function<void(const Row&)>& visit) const {
  for (const Row& row : rows) visit(row);
  for (Row row; next_row && next_row(row);) visit(row);
}

std::optional<size_t> Table::FindColumn(std::string_view column_name) const {
  const std::string with_unit = std::string(column_name) + "_ns";
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].unit == Unit::kHistogram) continue;
    if (columns[i].name == column_name || columns[i].name == with_unit) return i;
  }
  return std::nullopt;
}

void Table::Order(const TableOptions& options, std::string_view usual_column) {
  std::optional<size_t> column = FindColumn(options.sort_column);
  if (!column) column = FindColumn(usual_column);
  column ? SortBy(*column, options.limit) : Limit(options.limit);
}

void Table::Limit(size_t most_rows) {
  if (rows.size() <= most_rows) return;
  omitted_rows += rows.size() - most_rows;
  rows.resize(most_rows);
}

bool Table::ComesFirst(const Row& a, const Row& b, size_t column) const {
  if (a[column] == b[column]) return a < b;
  return columns[column].IsText() ? a[column] < b[column] : b[column] < a[column];
}

void Table::Show(size_t column) { columns[column].expendable = 0; }

void Table::SortBy(size_t column, size_t most_rows) {
  const auto comes_first = [&](const Row& a, const Row& b) { return ComesFirst(a, b, column); };
  if (rows.size() > most_rows) {
    std::ranges::partial_sort(rows, rows.begin() + most_rows, comes_first);
    Limit(most_rows);
  } else {
    std::ranges::sort(rows, comes_first);
  }
  Show(column);
}

void Table::ShowGpuIdsIfNeeded() {
  const auto id_column = std::ranges::find(columns, Unit::kGpuId, &Column::unit);
  if (id_column == columns.end()) return;
  std::map<Row, Cell> ids;
  std::map<Cell, Row> numbers;
  for (const Row& row : rows) {
    const Cell& id = row[id_column - columns.begin()];
    if (id == Cell()) continue;
    Row own;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].numbers_gpu) own.push_back(row[i]);
    }
    if (ids.try_emplace(own, id).first->second != id ||
        numbers.try_emplace(id, own).first->second != own) {
      id_column->hidden = false;
      return;
    }
  }
}

}  // namespace gpuprof
