// The one result type of all reports. export/ renders it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "viewer-export/base/name.h"

namespace gpuprof {

// Empty where a column does not apply to a row. Text is raw, and is escaped by each writer.
using Cell = std::variant<std::monostate, uint64_t, int64_t, double, Name>;
using Row = std::vector<Cell>;

inline Cell TextCell(Name name) { return name.Empty() ? Cell() : name; }

// How a column is shown to people. CSV and JSON have the plain values.
enum class Unit {
  kText,
  kCode,
  kNumber,
  kNanoseconds,
  kBytes,
  kPercent,
  kRate,
  kInstant,    // Signed nanoseconds since the run began, shown with every digit.
  kLevel,      // Shown only as the indentation of the next column.
  kHistogram,  // An index into Table::histograms, which every format spells out.
};

struct Bin {
  uint64_t from, to;  // Nanoseconds. `to` is exclusive.
  uint64_t count;

  bool operator==(const Bin&) const = default;
};
using Histogram = std::vector<Bin>;  // Ascending, and without the empty bins.

struct Column {
  std::string_view name;
  Unit unit;
  // A narrow terminal loses the columns with the highest value first, and none with 0.
  int expendable = 0;
  bool hidden_if_blank = false;  // From people, when every cell is 0 or empty.
  bool hidden = false;           // From people, always.

  bool IsText() const { return unit == Unit::kText || unit == Unit::kCode; }
};

// A line of prose. Its words are wrapped, and `code`, which follows them, is shortened.
struct OutlineLine {
  size_t indent = 0;
  std::string words;
  Name code;
};

struct Table {
  std::string_view name;
  std::string_view title;
  std::vector<Column> columns;
  std::vector<Row> rows;
  size_t omitted_rows = 0;
  bool says_little = false;  // People see it only if they ask for it alone.
  std::vector<Histogram> histograms;
  std::vector<OutlineLine> outline;  // If there is one, people see it in place of the rows.
  // For a table too long for memory: gives the rows after `rows`, each only once, and then false.
  // SortBy and Limit do not see them.
  std::function<bool(Row&)> next_row;

  void ForEachRow(const std::function<void(const Row&)>& visit) const;

  // Also finds "total_ns" as "total". A histogram has no order, and is not found.
  std::optional<size_t> FindColumn(std::string_view column_name) const;
  // For code that builds on a table. The column must exist; an empty cell gives 0 or no text.
  uint64_t NumberAt(const Row& row, std::string_view column_name) const;
  Name NameAt(const Row& row, std::string_view column_name) const;
  // Numbers go from large to small and text from A to Z. Ties go by the columns from the left.
  // Rows after the first `most_rows` are omitted.
  void SortBy(size_t column, size_t most_rows);
  void Limit(size_t most_rows);
  bool ComesFirst(const Row& a, const Row& b, size_t column) const;  // In the order of SortBy.
  // Keeps a column in view, however narrow the terminal.
  void Show(size_t column);
};

}  // namespace gpuprof
