// The one result type of all reports. export/ renders it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "viewer-export/base/name.h"
#include "viewer-export/base/strong_type.h"

namespace gpuprof {

// Empty where a column does not apply to a row. Text is raw, and is escaped by each writer.
using Cell = std::variant<std::monostate, uint64_t, int64_t, double, Name>;
using Row = std::vector<Cell>;

inline Cell TextCell(Name name) { return name.Empty() ? Cell() : name; }
// An id, or a time.
Cell NumberCell(StrongType auto value) {
  if constexpr (std::is_signed_v<decltype(Raw(value))>) {
    return int64_t{Raw(value)};
  } else {
    return uint64_t{Raw(value)};
  }
}

// How a column is shown to people. CSV and JSON have the plain values.
enum class Unit {
  kText,
  kCode,
  kSite,    // Code that is still of use with little more than its file and line.
  kGpuId,   // Text, of whose UUID people see only the start.
  kRemark,  // Code and then words, on a line of its own under the row. See Table::code_sizes.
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
  bool numbers_gpu = false;      // People tell the GPUs apart by such columns together.
  std::string_view heading{};    // For people, if it is not the name without "_ns".

  // The cells carry their units, so the heading need not.
  std::string_view Heading() const {
    if (unit == Unit::kPercent) return "%";
    if (!heading.empty()) return heading;
    return name.substr(0, name.size() - (name.ends_with("_ns") ? 3 : 0));
  }
  bool IsCode() const { return unit == Unit::kCode || unit == Unit::kSite; }
  bool IsText() const {
    return IsCode() || unit == Unit::kText || unit == Unit::kGpuId || unit == Unit::kRemark;
  }

  // These make the lists of columns readable.
  constexpr Column Expendable(int how_much) const {
    Column column = *this;
    column.expendable = how_much;
    return column;
  }
  constexpr Column HiddenIfBlank() const { return With(&Column::hidden_if_blank); }
  constexpr Column Hidden(bool is_hidden = true) const { return With(&Column::hidden, is_hidden); }
  constexpr Column With(bool Column::* flag, bool value = true) const {
    Column column = *this;
    column.*flag = value;
    return column;
  }
};

// A line of prose. Its words are wrapped, and `code`, which follows them, is shortened.
struct OutlineLine {
  size_t indent = 0;
  std::string words;
  Name code;
};

// How the user wants a report's table.
struct TableOptions {
  std::string sort_column;  // A table that lacks it keeps its usual order.
  size_t limit = SIZE_MAX;
  bool histogram = false;
  bool is_last_use = false;          // The report may then free its rows as it goes.
  std::string selection = "TRACES";  // The paths and options that select the traces, for a shell.
};

struct Table {
  // How people see it.
  enum class Form : uint8_t { kGrid, kFindings };

  std::string_view name;
  std::string_view title;
  std::vector<Column> columns;
  std::vector<Row> rows;
  size_t omitted_rows = 0;
  Form form = Form::kGrid;
  std::string footnote;      // For people: a sentence under the rows.
  bool says_little = false;  // People see it only if they ask for it.
  std::vector<Histogram> histograms;
  std::unordered_map<Name, size_t> code_sizes;  // How many bytes of each remark are code.
  std::vector<OutlineLine> outline;  // If there is one, people see it in place of the rows.
  // For a table too long for memory: gives the rows after `rows`, each only once, and then false.
  // SortBy and Limit do not see them.
  std::function<bool(Row&)> next_row;

  void ForEachRow(const std::function<void(const Row&)>& visit) const;

  // Also finds "total_ns" as "total". A histogram has no order, and is not found.
  std::optional<size_t> FindColumn(std::string_view column_name) const;
  // Sorts by the user's column, or else by `usual_column` if that is given, and keeps to the limit.
  void Order(const TableOptions& options, std::string_view usual_column = {});
  // Numbers go from large to small and text from A to Z. Ties go by the columns from the left.
  // Rows after the first `most_rows` are omitted.
  void SortBy(size_t column, size_t most_rows);
  void Limit(size_t most_rows);
  bool ComesFirst(const Row& a, const Row& b, size_t column) const;  // In the order of SortBy.
  // Keeps a column in view, however narrow the terminal.
  void Show(size_t column);
  // Shows the GPUs' ids to people where their numbers alone would mislead: two GPUs in the table
  // have the same, or one GPU has several.
  void ShowGpuIdsIfNeeded();
};

// The columns of a table of findings.
enum FindingColumn : uint8_t {
  kFindingRule,
  kFindingSite,
  kFindingCost,
  kFindingMessage,
  kFindingSaving,
  kFindingPercent,
  kFindingWhatif
};

inline constexpr Column kRankColumn{.name = "rank", .unit = Unit::kNumber, .numbers_gpu = true};
inline constexpr Column kProcessColumn{
    .name = "process", .unit = Unit::kNumber, .numbers_gpu = true};
inline constexpr Column kDeviceColumn{.name = "device", .unit = Unit::kNumber, .numbers_gpu = true};
inline constexpr Column kUuidColumn{.name = "uuid", .unit = Unit::kText, .hidden = true};
inline constexpr Column kGpuIdColumn{.name = "gpu_id", .unit = Unit::kGpuId, .hidden = true};

}  // namespace gpuprof
