#include "viewer-export/reports/brief.h"

#include <algorithm>

namespace gpuprof {
namespace {

constexpr size_t kMostFindings = 3, kMostTables = 3, kMostRows = 5;

}  // namespace

std::vector<std::string_view> Abridge(SummaryResult& summary, std::optional<size_t> limit) {
  std::vector<Table> kept;
  for (const std::string_view name : summary.evidence) {
    const auto table = std::ranges::find(summary.tables, name, &Table::name);
    if (kept.size() == kMostTables) break;
    if (table == summary.tables.end() || table->rows.empty() || table->says_little) continue;
    table->Limit(limit.value_or(kMostRows));
    kept.push_back(std::move(*table));
    summary.tables.erase(table);
  }
  std::vector<std::string_view> left_out;
  for (Table& table : summary.tables) {
    if (table.form == Table::Form::kFindings) {
      table.Limit(limit.value_or(kMostFindings));
      kept.push_back(std::move(table));
    } else if (!table.rows.empty() && !table.says_little) {
      left_out.push_back(table.name);
    }
  }
  summary.tables = std::move(kept);
  return left_out;
}

}  // namespace gpuprof
