#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "viewer-export/base/quantities.h"
#include "viewer-export/export/distinct_names.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"
#include "viewer-export/export/tables/advice_text.h"
#include "viewer-export/export/tables/prose.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/model/gpu_id.h"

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
  bool is_indented;                            // By the column before it.
  std::map<size_t, ShortNames> short_names{};  // By their indentation.

  bool IsText() const { return column.IsText(); }
};
using Layout = std::vector<Shown>;

std::string ValueText(const Cell& cell, Unit unit) {
  if (const auto* text = std::get_if<Name>(&cell)) return TerminalText(text->View());
  if (const auto* real = std::get_if<double>(&cell)) {
    return unit == Unit::kPercent ? fmt::format("{:.1f}", *real) : fmt::format("{:.2f}", *real);
  }
  if (const auto* change = std::get_if<int64_t>(&cell)) {
    if (unit == Unit::kInstant) return ReadableInstant(*change);
    const uint64_t size = *change < 0 ? 0 - static_cast<uint64_t>(*change) : *change;
    // A plain number, such as a payload, is no change.
    const bool has_plus = *change > 0 && unit != Unit::kNumber;
    return (*change < 0 ? "-" : has_plus ? "+" : "") + ValueText(size, unit);
  }
  const auto* number = std::get_if<uint64_t>(&cell);
  if (number == nullptr) return "-";
  if (unit == Unit::kNanoseconds) return ReadableTime(*number);
  return unit == Unit::kBytes ? ReadableBytes(*number) : std::to_string(*number);
}

bool IsBlank(const Cell& cell) {
  return cell == Cell() || cell == Cell(uint64_t{0}) || cell == Cell(int64_t{0}) ||
         cell == Cell(0.0) || cell == Cell(Name());
}

size_t IndentOf(const Shown& shown, const Row& row) {
  return shown.is_indented ? kGap * std::get<uint64_t>(row[shown.index - 1]) : 0;
}

Layout NaturalLayout(const Table& table) {
  Layout layout;
  for (const size_t i : ShownColumns(table)) {
    const Column& column = table.columns[i];
    Shown shown{i, column, std::string(column.Heading()), std::string(column.Heading()).size(),
                i > 0 && table.columns[i - 1].unit == Unit::kLevel};
    for (const Row& row : table.rows) {
      shown.width =
          std::max(shown.width, IndentOf(shown, row) + DisplayWidth(CellText(row[i], column)));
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

// Names matter more than the lesser statistics, which go until names have this much room.
size_t RoomForNames(const Layout& layout, size_t width) {
  const auto is_long = [&](const Shown& shown) {
    return shown.IsText() && shown.width > width / 5;
  };
  const auto is_long_name = [&](const Shown& shown) {
    return is_long(shown) && shown.column.unit != Unit::kSite;
  };
  // A site is still of use with little more than its file and line.
  if (std::ranges::none_of(layout, is_long_name)) return width * 28 / 100;
  return width * (std::ranges::count_if(layout, is_long) == 1 ? 45 : 32) / 100;
}

void Fit(Layout& layout, size_t width) {
  const size_t room_for_names = RoomForNames(layout, width);
  while (TotalWidth(layout, room_for_names) > width) {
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
    const std::string text = text_of(shown);
    const std::string padding(shown.width - std::min(shown.width, DisplayWidth(text)), ' ');
    line.append(shown.IsText() ? text + padding : padding + text).append(kGap, ' ');
  }
  output << std::string_view(line).substr(0, line.find_last_not_of(' ') + 1) << '\n';
}

size_t FittedIndent(const Shown& shown, const Row& row) {
  return std::min(IndentOf(shown, row), shown.width * 2 / 3);
}

void ShortenNames(Shown& shown, const Table& table) {
  for (const Row& row : table.rows) {
    shown.short_names[FittedIndent(shown, row)].try_emplace(
        CellText(row[shown.index], shown.column));
  }
  for (auto& [indent, names] : shown.short_names) {
    ShortenApart(names, shown.width - indent, shown.column.IsCode());
  }
}

std::string FittedText(const Shown& shown, const Row& row) {
  std::string text = CellText(row[shown.index], shown.column);
  if (!shown.IsText()) return text;  // A streamed row may be wider than those that were measured.
  const size_t indent = FittedIndent(shown, row);
  if (const auto names = shown.short_names.find(indent);
      names != shown.short_names.end() && names->second.contains(text)) {
    return std::string(indent, ' ') + names->second.at(text);
  }
  const auto shorten = shown.column.IsCode() ? ShortenCode : Shorten;
  return std::string(indent, ' ') + shorten(text, shown.width - indent);
}

// Only its code is shortened, so that the words after that always show.
void WriteRemark(const Column& column, Name remark, size_t code_size, size_t width,
                 Output& output) {
  const std::string lead = fmt::format("  {} ", std::string(column.Heading()));
  const std::string words = TerminalText(remark.View().substr(code_size));
  const size_t rest = lead.size() + words.size();
  const std::string code = ShortenCode(TerminalText(remark.View().substr(0, code_size)),
                                       std::max(width, rest + kNarrowestText) - rest);
  output << Shorten(lead + code + words, width) << '\n';
}

// A line for each bin, and one for each empty stretch between two.
void WriteHistogram(const Histogram& bins, size_t width, Output& output) {
  constexpr size_t kLongestBar = 50;
  uint64_t most = 1;
  for (const Bin& bin : bins) most = std::max(most, bin.count);
  const size_t digits = std::max<size_t>(5, std::to_string(most).size());
  const auto write = [&](const Bin& bin) {
    const std::string label = fmt::format("  {:>7} - {:>7}  {:>{}}", ReadableTime(bin.from),
                                          ReadableTime(bin.to), bin.count, digits);
    const size_t room = std::min(kLongestBar, width - std::min(width, label.size() + 1));
    const size_t length = (bin.count * room + most - 1) / most;
    output << label << (length == 0 ? "" : " ") << std::string(length, '#') << '\n';
  };
  for (size_t i = 0; i < bins.size(); ++i) {
    if (i > 0 && bins[i - 1].to != bins[i].from) write({bins[i - 1].to, bins[i].from, 0});
    write(bins[i]);
  }
}

}  // namespace

std::string CellText(const Cell& cell, const Column& column) {
  const std::string text = ValueText(cell, column.unit);
  return column.unit == Unit::kGpuId ? WithShortUuid(text) : text;
}

std::vector<size_t> ShownColumns(const Table& table) {
  std::vector<size_t> shown;
  for (size_t i = 0; i < table.columns.size(); ++i) {
    const Column& column = table.columns[i];
    if (column.hidden || column.unit == Unit::kLevel || column.unit == Unit::kHistogram) continue;
    if (column.unit == Unit::kRemark) continue;
    const auto is_hidden = [&](const Row& row) {
      return column.hidden_if_blank ? IsBlank(row[i]) : row[i] == Cell();
    };
    if (!std::ranges::all_of(table.rows, is_hidden)) shown.push_back(i);
  }
  return shown;
}

void WriteText(const Table& table, size_t width, Output& output) {
  if (!table.title.empty()) output << table.title << " (" << table.name << ")\n";
  if (table.form == Table::Form::kFindings) return WriteAdvice(table, width, output);
  if (!table.outline.empty()) return WriteOutline(table.outline, width, output);
  if (table.rows.empty()) {
    output << "No rows.\n";
    return;
  }
  Layout layout = NaturalLayout(table);
  Fit(layout, width);
  for (Shown& shown : layout) {
    if (shown.IsText()) ShortenNames(shown, table);
  }
  WriteLine(layout, [](const Shown& shown) { return Shorten(shown.heading, shown.width); }, output);
  WriteLine(layout, [](const Shown& shown) { return std::string(shown.width, '-'); }, output);
  const auto index_of = [&](Unit unit) -> size_t {
    return std::ranges::find(table.columns, unit, &Column::unit) - table.columns.begin();
  };
  const size_t remarks = index_of(Unit::kRemark), histogram = index_of(Unit::kHistogram);
  table.ForEachRow([&](const Row& row) {
    WriteLine(layout, [&](const Shown& shown) { return FittedText(shown, row); }, output);
    if (const Name* remark = remarks < row.size() ? std::get_if<Name>(&row[remarks]) : nullptr) {
      WriteRemark(table.columns[remarks], *remark, table.code_sizes.at(*remark), width, output);
    }
    if (histogram < row.size()) {
      WriteHistogram(table.histograms[std::get<uint64_t>(row[histogram])], width, output);
    }
  });
  if (table.omitted_rows != 0) output << "... " << table.omitted_rows << " more; see --limit\n";
  if (!table.footnote.empty()) WriteWrapped("", table.footnote, width, output);
}

void WriteText(std::span<const Table> tables, size_t width, Output& output, bool are_all) {
  std::vector<const Table*> shown;
  for (const Table& table : tables) {
    // That there are no findings is worth saying too.
    if (are_all ? !table.rows.empty() && !table.says_little
                : !table.rows.empty() || table.form == Table::Form::kFindings)
      shown.push_back(&table);
  }
  const auto findings = std::ranges::find(tables, Table::Form::kFindings, &Table::form);
  if (are_all && !shown.empty() && findings != tables.end()) {
    std::erase(shown, &*findings);
    shown.insert(shown.begin(), &*findings);
  }
  for (const Table* table : shown) {
    if (table != shown.front()) output << '\n';
    WriteText(*table, width, output);
  }
  if (!shown.empty()) return;
  output << (are_all ? "No ranges, CUDA calls, GPU work or CPU samples to report.\n"
                     : "No rows.\n");
}

}  // namespace gpuprof
