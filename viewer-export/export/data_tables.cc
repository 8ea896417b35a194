// Tables for programs: CSV and JSON, which have the same columns and numbers.
#include <fmt/core.h>

#include "viewer-export/export/escape.h"
#include "viewer-export/export/table_writers.h"

namespace gpuprof {
namespace {

void WriteCell(const Cell& cell, std::string (*escape)(std::string_view), std::string_view empty,
               Output& output) {
  if (const auto* text = std::get_if<Name>(&cell)) {
    output << escape(text->View());
  } else if (const auto* integer = std::get_if<uint64_t>(&cell)) {
    output << *integer;
  } else if (const auto* change = std::get_if<int64_t>(&cell)) {
    output << std::to_string(*change);
  } else if (const auto* real = std::get_if<double>(&cell)) {
    output << fmt::format("{:.6f}", *real);
  } else {
    output << empty;
  }
}

void WriteRowArray(const Table& table, Output& output) {
  output << '[';
  for (const Row& row : table.rows) {
    output << (&row == table.rows.data() ? "\n  {" : ",\n  {");
    for (size_t i = 0; i < row.size(); ++i) {
      output << (i == 0 ? "\"" : ", \"") << table.columns[i].name << "\": ";
      WriteCell(row[i], JsonString, "null", output);
    }
    output << '}';
  }
  output << (table.rows.empty() ? "]" : "\n]");
}

}  // namespace

void WriteCsv(const Table& table, Output& output) {
  const size_t count = table.columns.size();
  for (size_t i = 0; i < count; ++i)
    output << table.columns[i].name << (i + 1 < count ? ',' : '\n');
  for (const Row& row : table.rows) {
    for (size_t i = 0; i < count; ++i) {
      WriteCell(row[i], CsvField, "", output);
      output << (i + 1 < count ? ',' : '\n');
    }
  }
}

void WriteJson(const Table& table, Output& output) {
  WriteRowArray(table, output);
  output << '\n';
}

void WriteJson(std::span<const Table> tables, Output& output) {
  output << '{';
  for (const Table& table : tables) {
    output << (&table == tables.data() ? "\n\"" : ",\n\"") << table.name << "\": ";
    WriteRowArray(table, output);
  }
  output << "\n}\n";
}

}  // namespace gpuprof
