#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "viewer-export/export/advice_text.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"
#include "viewer-export/export/table_writers.h"

namespace gpuprof {
namespace {

constexpr size_t kGap = 2;
constexpr size_t kNarrowestText = 12;

// A column that is shown.
struct Shown {
  size_t index;
  Column column;
  std::string heading;
  size_t width;

  bool IsText() const { return column.unit == Unit::kText || column.unit == Unit::kCode; }
};
using Layout = std::vector<Shown>;

std::string CellText(const Cell& cell, Unit unit) {
  if (const auto* text = std::get_if<Name>(&cell)) return TerminalText(text->View());
  if (const auto* real = std::get_if<double>(&cell)) {
    return unit == Unit::kPercent ? fmt::format("{:.1f}", *real) : fmt::format("{:.2f}", *real);
  }
  if (const auto* change = std::get_if<int64_t>(&cell)) {
    const uint64_t size = *change < 0 ? 0 - static_cast<uint64_t>(*change) : *change;
    return (*change < 0 ? "-" : *change > 0 ? "+" : "") + CellText(size, unit);
  }
  const auto* number = std::get_if<uint64_t>(&cell);
  if (number == nullptr) return "-";
  if (unit == Unit::kNanoseconds) return ReadableTime(*number);
  return unit == Unit::kBytes ? ReadableBytes(*number) : std::to_string(*number);
}

// The cells carry their units, so the heading need not.
std::string Heading(const Column& column) {
  if (column.unit == Unit::kPercent) return "%";
  if (column.name == "gb_per_s") return "GB/s";
  std::string_view name = column.name;
  if (column.unit == Unit::kNanoseconds) name.remove_suffix(std::string_view("_ns").size());
  return std::string(name);
}

bool IsBlank(const Cell& cell) {
  return cell == Cell() || cell == Cell(uint64_t{0}) || cell == Cell(int64_t{0}) ||
         cell == Cell(Name());
}

Layout NaturalLayout(const Table& table) {
  Layout layout;
  for (size_t i = 0; i < table.columns.size(); ++i) {
    const Column& column = table.columns[i];
    const auto is_hidden = [&](const Row& row) {
      return column.hidden_if_blank ? IsBlank(row[i]) : row[i] == Cell();
    };
    if (std::ranges::all_of(table.rows, is_hidden)) continue;
    Shown shown{i, column, Heading(column), Heading(column).size()};
    for (const Row& row : table.rows) {
      shown.width = std::max(shown.width, DisplayWidth(CellText(row[i], column.unit)));
    }
    layout.push_back(std::move(shown));
  }
  return layout;
}

// With no text column wider than `text_width`.
size_t TotalWidth(const Layout& layout, size_t text_width) {
  size_t total = 0;
  for (const Shown& shown : layout) {
    total += kGap + (shown.IsText() ? std::min(shown.width, text_width) : shown.width);
  }
  return total - std::min(total, kGap);
}

// Names matter more than the lesser statistics: those go until names have 40% of the width.
void Fit(Layout& layout, size_t width) {
  while (TotalWidth(layout, width * 2 / 5) > width) {
    const auto least =
        std::ranges::max_element(layout, {}, [](const Shown& s) { return s.column.expendable; });
    if (least->column.expendable == 0) break;
    layout.erase(least);
  }
  size_t text_width = width;
  while (text_width > kNarrowestText && TotalWidth(layout, text_width) > width) --text_width;
  for (Shown& shown : layout) {
    if (shown.IsText()) shown.width = std::min(shown.width, std::max(text_width, kNarrowestText));
  }
}

template <typename TextOf>
void WriteLine(const Layout& layout, TextOf text_of, Output& output) {
  std::string line;
  for (const Shown& shown : layout) {
    const auto shorten = shown.column.unit == Unit::kCode ? ShortenCode : Shorten;
    const std::string text = shorten(text_of(shown), shown.width);
    const std::string padding(shown.width - std::min(shown.width, DisplayWidth(text)), ' ');
    line.append(shown.IsText() ? text + padding : padding + text).append(kGap, ' ');
  }
  output << std::string_view(line).substr(0, line.find_last_not_of(' ') + 1) << '\n';
}

}  // namespace

void WriteText(const Table& table, size_t width, Output& output) {
  if (!table.title.empty()) output << table.title << " (" << table.name << ")\n";
  if (table.name == "advice") return WriteAdvice(table, width, output);
  if (table.rows.empty()) {
    output << "No rows.\n";
    return;
  }
  Layout layout = NaturalLayout(table);
  Fit(layout, width);
  WriteLine(layout, [](const Shown& shown) { return shown.heading; }, output);
  WriteLine(layout, [](const Shown& shown) { return std::string(shown.width, '-'); }, output);
  for (const Row& row : table.rows) {
    WriteLine(
        layout, [&](const Shown& shown) { return CellText(row[shown.index], shown.column.unit); },
        output);
  }
  if (table.omitted_rows != 0) output << "... " << table.omitted_rows << " more; see --limit\n";
}

void WriteText(std::span<const Table> tables, size_t width, Output& output) {
  bool any = false;
  for (const Table& table : tables) {
    if (table.rows.empty()) continue;
    if (std::exchange(any, true)) output << '\n';
    WriteText(table, width, output);
  }
  if (!any) output << "No ranges, CUDA calls, GPU work or CPU samples to report.\n";
}

}  // namespace gpuprof
