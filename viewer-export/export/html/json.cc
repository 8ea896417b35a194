#include "viewer-export/export/html/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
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
      return "text";
    case Unit::kCode:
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

std::string CellJson(const Cell& cell, Unit unit) {
  if (const auto* text = std::get_if<Name>(&cell)) {
    return unit == Unit::kCode ? Code(text->View()) : Text(text->View());
  }
  if (const auto* number = std::get_if<uint64_t>(&cell)) return Integer(*number);
  if (const auto* change = std::get_if<int64_t>(&cell)) return std::to_string(*change);
  const auto* real = std::get_if<double>(&cell);
  // Every digit, so that the page rounds only once, as the summary does.
  return real == nullptr || !std::isfinite(*real) ? "null" : fmt::format("{}", *real);
}

void WriteRow(const Table& table, const Row& row, bool with_histogram, Output& output) {
  WriteArray(row, output, [&](const Cell& cell) {
    const Unit unit = table.columns[&cell - row.data()].unit;
    if (unit != Unit::kHistogram) {
      output << CellJson(cell, unit);
    } else if (with_histogram) {
      WriteArray(table.histograms[std::get<uint64_t>(cell)], output, [&](const Bin& bin) {
        output << '[' << bin.from << ',' << bin.to << ',' << bin.count << ']';
      });
    } else {
      output << "null";
    }
  });
}

}  // namespace

std::string Text(std::string_view text) {
  return JsonString(Shorten(TerminalText(text), kLongestText));
}

std::string Code(std::string_view text) {
  constexpr std::string_view kNoScope = "(anonymous namespace)::";
  std::string plain = TerminalText(text);
  for (size_t at = 0; (at = plain.find(kNoScope, at)) != std::string::npos;) {
    plain.erase(at, kNoScope.size());
  }
  const std::string whole = Text(text), brief = JsonString(ShortenCode(plain, kShortCode));
  return brief == whole ? whole : fmt::format("[{},{}]", whole, brief);
}

std::string Integer(uint64_t number) {
  return number >> 53 == 0 ? std::to_string(number) : fmt::format("\"{}\"", number);
}

void WriteTable(const Table& table, size_t most_rows, Output& output) {
  output << "{\"name\":" << Text(table.name) << ",\"title\":" << Text(table.title)
         << ",\"columns\":";
  WriteArray(table.columns, output, [&](const Column& column) {
    output << fmt::format(
        R"({{"name":"{}","unit":"{}","hidden":{},"hiddenIfBlank":{},"lesser":{}}})", column.name,
        UnitName(column.unit), column.hidden, column.hidden_if_blank, column.expendable);
  });
  output << ",\"rows\":[";
  size_t rows = 0;
  table.ForEachRow([&](const Row& row) {
    if (++rows > most_rows) return;
    output << (rows == 1 ? "\n" : ",\n");
    WriteRow(table, row, rows <= kRowsWithHistograms, output);
  });
  const std::span outline =
      std::span(table.outline).first(std::min(table.outline.size(), most_rows));
  output << "],\"omittedRows\":" << table.omitted_rows + rows - std::min(rows, most_rows)
         << ",\"omittedLines\":" << table.outline.size() - outline.size() << ",\"outline\":";
  WriteArray(outline, output, [&](const OutlineLine& line) {
    output << '[' << line.indent << ',' << Text(line.words) << ',' << Code(line.code.View()) << ']';
  });
  output << '}';
}

}  // namespace gpuprof::html
