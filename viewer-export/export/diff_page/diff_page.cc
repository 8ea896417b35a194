#include "viewer-export/export/diff_page/diff_page.h"

#include <fmt/core.h>

#include "viewer-export/export/diff_page/latency_charts.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"
#include "viewer-export/export/tables/table_writers.h"

namespace gpuprof {
namespace {

constexpr size_t kLongestCode = 90;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>gpuprof diff</title>
<style>
body { margin: 0 auto; max-width: 1280px; padding: 0 24px 24px; background: #f5f6f8; color: #1d2530;
  font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: anywhere }
h1 { font-size: 22px }
h2 { margin: 0 0 8px; font-size: 15px }
p { margin: 4px 0; white-space: pre-wrap }
section { margin: 14px 0; padding: 14px 16px; border: 1px solid #dfe3e9; border-radius: 6px;
  background: #fff; overflow-x: auto }
table { width: 100%; border-collapse: collapse }
th, td { padding: 3px 8px; border-bottom: 1px solid #eceef2; text-align: right; white-space: nowrap }
th, figcaption { color: #5d6877; font-weight: 500 }
.text { min-width: 5em; text-align: left; white-space: normal }
.before { --side: #7d8896 }
.after { --side: #1f66c1 }
b { color: var(--side) }
.bars { width: 120px; min-width: 60px }
.bars div { height: 5px; margin: 2px 0; background: var(--side) }
.worse { color: #b3261e; font-weight: 600 }
.better { color: #1a7034; font-weight: 600 }
.charts { display: flex; flex-wrap: wrap; gap: 16px }
figure { flex: 1 1 400px; margin: 0 }
svg path { stroke: #e6e9ee }
svg text { fill: #5d6877; font-size: 12px }
polyline { fill: none; stroke: var(--side); stroke-width: 2; stroke-linejoin: round }
</style>
</head>
<body>
<h1>Before and after</h1>
)";

void WriteLines(std::string_view title, const std::vector<std::string>& lines, Output& output) {
  if (lines.empty()) return;
  output << "<section><h2>" << title << "</h2>\n";
  for (const std::string& line : lines) output << "<p>" << HtmlText(line) << "</p>\n";
  output << "</section>\n";
}

std::string_view StyleOf(std::string_view verdict) {
  if (verdict.starts_with("slower") || verdict.starts_with("new")) return " worse";
  return verdict.starts_with("faster") || verdict.starts_with("gone") ? " better" : "";
}

void WriteCell(const Cell& cell, const Column& column, Output& output) {
  const std::string text = CellText(cell, column);
  if (!column.IsText()) {
    output << "<td>" << text << "</td>";
    return;
  }
  const std::string shown = column.IsCode() ? ShortenCode(text, kLongestCode) : text;
  output << "<td class=\"text" << (column.name == "verdict" ? StyleOf(text) : "") << '"';
  if (shown != text) output << " title=\"" << HtmlText(text) << '"';
  output << '>' << HtmlText(shown) << "</td>";
}

void WriteTable(const Table& table, Output& output) {
  const auto time_in = [&](const Row& row, std::string_view column) {
    return std::get<uint64_t>(row.at(table.FindColumn(column).value_or(SIZE_MAX)));
  };
  uint64_t longest = 1;
  for (const Row& row : table.rows) {
    longest = std::max({longest, time_in(row, "before_ns"), time_in(row, "after_ns")});
  }
  const std::vector<size_t> shown = ShownColumns(table);
  output << "<section id=\"" << table.name << "\"><h2>" << table.title << "</h2>\n<table><tr>";
  for (const size_t i : shown) {
    std::string heading(table.columns[i].Heading());
    std::ranges::replace(heading, '_', ' ');
    output << (table.columns[i].IsText() ? "<th class=\"text\">" : "<th>") << heading << "</th>";
  }
  output << "<th></th></tr>\n";
  for (const Row& row : table.rows) {
    output << "<tr>";
    for (const size_t i : shown) WriteCell(row[i], table.columns[i], output);
    output << fmt::format(R"(<td class="bars"><div class="before" style="width:{:.1f}%"></div>)"
                          R"(<div class="after" style="width:{:.1f}%"></div></td></tr>)",
                          100.0 * time_in(row, "before_ns") / longest,
                          100.0 * time_in(row, "after_ns") / longest)
           << '\n';
  }
  output << "</table>\n";
  if (table.omitted_rows != 0) output << "<p>" << table.omitted_rows << " more; see --limit</p>\n";
  output << "</section>\n";
}

}  // namespace

void WriteDiffPage(const DiffPage& page, Output& output) {
  output << kHead << "<p><b class=\"before\">&#9632; A (before)</b> " << HtmlText(page.before)
         << "</p>\n<p><b class=\"after\">&#9632; B (after)</b> " << HtmlText(page.after)
         << "</p>\n";
  WriteLines(page.gate_title, page.gate_lines, output);
  WriteLines("Warnings", page.warnings, output);
  for (const auto& [before, after] : page.charts) {
    if (before->Count() == 0 || after->Count() == 0) continue;
    output << "<section><h2>Latency of " << HtmlText(before->range.View())
           << "</h2><div class=\"charts\">\n";
    WriteLatencyCharts(*before, *after, output);
    output << "</div></section>\n";
  }
  for (const Table& table : page.tables) {
    if (!table.rows.empty()) WriteTable(table, output);
  }
  output << "</body>\n</html>\n";
  output.Finish();
}

}  // namespace gpuprof
