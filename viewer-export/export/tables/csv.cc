// Tables as CSV, with the same columns and numbers as in JSON.
#include <fmt/core.h>

#include "viewer-export/export/escape.h"
#include "viewer-export/export/tables/table_writers.h"

namespace gpuprof {
namespace {

void WriteCell(const Cell& cell, Output& output) {
  if (const auto* text = std::get_if<Name>(&cell)) {
    output << CsvField(text->View());
  } else if (const auto* integer = std::get_if<uint64_t>(&cell)) {
    output << *integer;
  } else if (const auto* change = std::get_if<int64_t>(&cell)) {
    output << std::to_string(*change);
  } else if (const auto* real = std::get_if<double>(&cell)) {
    output << fmt::format("{:.6f}", *real);
  }
}

void WriteCsvBins(const Histogram& bins, Output& output) {
  for (const Bin& bin : bins) {
    output << (&bin == bins.data() ? "" : " ") << bin.from << '-' << bin.to << ':' << bin.count;
  }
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
        WriteCell(row[i], output);
      }
      output << (i + 1 < count ? ',' : '\n');
    }
  });
}

}  // namespace gpuprof
