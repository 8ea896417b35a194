#include "viewer-export/export/html/data.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>
#include <span>

#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"

namespace gpuprof::html {
namespace {

constexpr size_t kLongestText = 1500, kShortCode = 64;
constexpr size_t kRowsWithHistograms = 100;

std::string_view UnitName(Unit unit) {
  switch (unit) {
    case Unit::kText:
    case Unit::kGpuId:
    case Unit::kRemark:
      return "text";
    case Unit::kCode:
    case Unit::kSite:
      return "code";
    case Unit::kNumber:
      return "number";
    case Unit::kNanoseconds:
      return "time";
    case Unit::kBytes:
      return "bytes";
    case Unit::kPercent:
      return "percent";
    case Unit::kRate:
      return "rate";
    case Unit::kInstant:
      return "instant";
    case Unit::kLevel:
      return "level";
    case Unit::kHistogram:
      break;
  }
  return "histogram";
}

Json ToJson(const Cell& cell, const Column& column) {
  if (const auto* text = std::get_if<Name>(&cell)) {
    return column.IsCode() ? Code(text->View()) : Json(Text(text->View()));
  }
  if (const auto* number = std::get_if<uint64_t>(&cell)) {
    // JavaScript would round a larger one.
    return *number >> 53 == 0 ? Json(*number) : Json(std::to_string(*number));
  }
  if (const auto* number = std::get_if<int64_t>(&cell)) {
    constexpr int64_t kExact = int64_t{1} << 53;
    return *number > -kExact && *number < kExact ? Json(*number) : Json(std::to_string(*number));
  }
  // With every digit, so that the page rounds only once, as the summary does.
  const auto* real = std::get_if<double>(&cell);
  return real != nullptr ? Json(*real) : Json();
}

Json ToJson(const Table& table, const Row& row, bool with_histogram) {
  Json cells = Json::array();
  for (size_t i = 0; i < row.size(); ++i) {
    if (table.columns[i].unit != Unit::kHistogram) {
      cells.push_back(ToJson(row[i], table.columns[i]));
      continue;
    }
    Json& bins = cells.emplace_back(with_histogram ? Json::array() : Json());
    if (!with_histogram) continue;
    for (const Bin& bin : table.histograms[std::get<uint64_t>(row[i])]) {
      bins.push_back({bin.from, bin.to, bin.count});
    }
  }
  return cells;
}

}  // namespace

std::string Text(std::string_view text) { return Shorten(TerminalText(text), kLongestText); }

Json Code(std::string_view text) {
  constexpr std::string_view kNoScope = "(anonymous namespace)::";
  std::string plain = TerminalText(text);
  for (size_t at = 0; (at = plain.find(kNoScope, at)) != std::string::npos;) {
    plain.erase(at, kNoScope.size());
  }
  const std::string whole = Text(text), brief = ShortenCode(plain, kShortCode);
  return brief == whole ? Json(whole) : Json::array({whole, brief});
}

Json ToJson(const Table& table, size_t most_rows) {
  Json columns = Json::array(), rows = Json::array(), outline = Json::array();
  for (const Column& column : table.columns) {
    columns.push_back({{"name", column.name},
                       {"heading", column.Heading()},
                       {"unit", UnitName(column.unit)},
                       {"hidden", column.hidden},
                       {"hiddenIfBlank", column.hidden_if_blank},
                       {"lesser", column.expendable}});
  }
  size_t count = 0;
  table.ForEachRow([&](const Row& row) {
    if (++count <= most_rows) rows.push_back(ToJson(table, row, count <= kRowsWithHistograms));
  });
  for (const OutlineLine& line :
       table.outline | std::views::take(std::min(table.outline.size(), most_rows))) {
    outline.push_back({line.indent, Text(line.words), Code(line.code.View())});
  }
  const size_t omitted_rows = table.omitted_rows + count - rows.size();
  const size_t omitted_lines = table.outline.size() - outline.size();
  return {{"name", Text(table.name)},
          {"title", Text(table.title)},
          {"columns", std::move(columns)},
          {"rows", std::move(rows)},
          {"omittedRows", omitted_rows},
          {"omittedLines", omitted_lines},
          {"footnote", Text(table.footnote)},
          {"outline", std::move(outline)},
          {"holdsFindings", table.form == Table::Form::kFindings}};
}

}  // namespace gpuprof::html
