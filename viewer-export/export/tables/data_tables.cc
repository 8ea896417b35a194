// Tables for programs: CSV and JSON, which have the same columns and numbers.
#include <fmt/core.h>

#include "viewer-export/export/escape.h"
#include "viewer-export/export/tables/table_writers.h"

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

void WriteJsonBins(const Histogram& bins, Output& output) {
  output << '[';
  for (const Bin& bin : bins) {
    output << (&bin == bins.data() ? "" : ", ") << "{\"from_ns\": " << bin.from
           << ", \"to_ns\": " << bin.to << ", \"count\": " << bin.count << '}';
  }
  output << ']';
}

void WriteCsvBins(const Histogram& bins, Output& output) {
  for (const Bin& bin : bins) {
    output << (&bin == bins.data() ? "" : " ") << bin.from << '-' << bin.to << ':' << bin.count;
  }
}

void WriteRowArray(const Table& table, Output& output) {
  output << '[';
  bool any = false;
  table.ForEachRow([&](const Row& row) {
    output << (std::exchange(any, true) ? ",\n  {" : "\n  {");
    for (size_t i = 0; i < row.size(); ++i) {
      output << (i == 0 ? "\"" : ", \"") << table.columns[i].name << "\": ";
      if (table.columns[i].unit == Unit::kHistogram) {
        WriteJsonBins(table.histograms[std::get<uint64_t>(row[i])], output);
      } else {
        WriteCell(row[i], JsonString, "null", output);
      }
    }
    output << '}';
  });
  output << (any ? "\n]" : "]");
}

}  // namespace

void WriteCsv(const Table& table, Output& output) {
  const size_t count = table.columns.size();
  for (size_t i = 0; i < count; ++i)
    output << table.columns[i].name << (i + 1 < count ? ',' : '\n');
  table.ForEachRow([&](const Row& row) {
    for (size_t i = 0; i < count; ++i) {
      if (table.columns[i].unit == Unit::kHistogram) {
        WriteCsvBins(table.histograms[std::get<uint64_t>(row[i])], output);
      } else {
        WriteCell(row[i], CsvField, "", output);
      }
      output << (i + 1 < count ? ',' : '\n');
    }
  });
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
