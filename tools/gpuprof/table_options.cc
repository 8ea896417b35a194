#include "tools/gpuprof/table_options.h"

#include <fmt/core.h>

#include <algorithm>

#include "collector/setting_values.h"
#include "tools/gpuprof/messages.h"

namespace gpuprof {
namespace {

struct Dimension {
  std::string_view name;
  bool RowOptions::* option;
};
constexpr Dimension kDimensions[] = {
    {"rank", &RowOptions::by_rank},       {"process", &RowOptions::by_process},
    {"thread", &RowOptions::by_thread},   {"device", &RowOptions::by_device},
    {"stream", &RowOptions::by_stream},   {"size", &RowOptions::by_size},
    {"peer", &RowOptions::by_peer},       {"communicator", &RowOptions::by_communicator},
    {"module", &RowOptions::by_module},   {"shape", &RowOptions::by_shape},
    {"site", &RowOptions::by_site},       {"launch-site", &RowOptions::by_launch_site},
    {"step", &RowOptions::by_step},       {"range", &RowOptions::by_range},
    {"payload", &RowOptions::by_payload}, {"category", &RowOptions::by_category},
};

size_t CountOf(std::string_view flag, const std::string& value) {
  const auto count = ParseUnsigned(value);
  if (!count) RejectValue(flag, value, "a whole number");
  return *count;
}

// Options are checked against these, so that a mistake shows before a long read.
std::vector<Table> EmptyTables(const SummaryOptions& options) {
  const Job none;
  Facts facts(none);
  return Summary(facts, options).Result().tables;
}

void CheckSortColumn(const SummaryOptions& options) {
  std::vector<std::string_view> columns;
  for (const Table& table : EmptyTables(options)) {
    if (table.FindColumn(options.tables.sort_column)) return;
    for (const Column& column : table.columns) {
      if (column.unit == Unit::kHistogram) continue;
      if (std::ranges::count(columns, column.name) == 0) columns.push_back(column.name);
    }
  }
  Choose("column", options.tables.sort_column, columns);
}

void CheckEach(const SummaryOptions& options) {
  const auto lists_events = [](const ReportSpec* spec) {
    return spec->name == "kernels" || spec->name == "ops" || spec->name == "nvtx";
  };
  if (options.NamesReports() && std::ranges::all_of(options.reports, lists_events)) return;
  throw UsageError("--each lists the events of kernels, ops or nvtx; choose those with --report");
}

bool HasHistograms(const SummaryOptions& options) {
  return std::ranges::any_of(EmptyTables(options), [](const Table& table) {
    return std::ranges::count(table.columns, Unit::kHistogram, &Column::unit) != 0;
  });
}

void CheckHistogram(SummaryOptions options) {
  if (HasHistograms(options)) return;
  std::vector<std::string_view> suitable;
  for (const ReportSpec* spec : AllReports()) {
    options.reports.assign(1, spec);
    if (HasHistograms(options)) suitable.push_back(spec->name);
  }
  throw UsageError("--histogram needs a report with statistics of durations; choose from " +
                   Listed(suitable));
}

bool HasCellsIn(const Table& table, std::string_view name) {
  const auto column = std::ranges::find(table.columns, name, &Column::name);
  if (column == table.columns.end()) return false;
  return table.next_row || std::ranges::any_of(table.rows, [&](const Row& row) {
           return row[column - table.columns.begin()] != Cell();
         });
}

}  // namespace

std::vector<std::string_view> DimensionNames() { return NamesOf(kDimensions); }

void WarnOfUnusedSplits(const RowOptions& options, std::span<const Table> tables) {
  if (std::ranges::all_of(tables, [](const Table& table) { return table.rows.empty(); })) return;
  for (const auto& [name, option] : kDimensions) {
    std::string column(name);
    std::ranges::replace(column, '-', '_');
    const auto uses_it = [&](const Table& table) { return HasCellsIn(table, column); };
    if (!(options.*option) || std::ranges::any_of(tables, uses_it)) continue;
    Warn(fmt::format("--by {0} splits nothing: no row of these reports has a {0}", name));
  }
}

size_t LimitOf(const Arguments& arguments, size_t default_limit) {
  const size_t limit = arguments.limit ? CountOf("--limit", *arguments.limit) : default_limit;
  return limit == 0 ? SIZE_MAX : limit;
}

SummaryOptions SummaryOptionsOf(const Arguments& arguments, size_t default_limit) {
  SummaryOptions options;
  for (const std::string& name : arguments.reports) {
    const ReportSpec* spec = AllReports()[Choose("report", name, NamesOf(AllReports()))];
    if (std::ranges::count(options.reports, spec) == 0) options.reports.push_back(spec);
    if (spec->needs_whole_run && (arguments.from || arguments.to || arguments.steps)) {
      throw UsageError(fmt::format(
          "`{}` tells how the traces end, so it takes no --from or --to, and no --steps",
          spec->name));
    }
  }
  for (const std::string& name : arguments.by) {
    options.rows.*kDimensions[Choose("--by value", name, DimensionNames())].option = true;
  }
  options.rows.raw_names = arguments.raw_names;
  options.rows.are_named = options.NamesReports() || arguments.all;
  options.rows.each = arguments.each;
  if (arguments.each) CheckEach(options);
  options.tables.histogram = arguments.histogram;
  if (arguments.stack_depth) {
    options.rows.stack_depth = CountOf("--stack-depth", *arguments.stack_depth);
  }
  options.tables.limit = LimitOf(arguments, default_limit);
  if (arguments.sort) {
    options.tables.sort_column = Normalize(*arguments.sort);
    CheckSortColumn(options);
  }
  if (arguments.histogram) CheckHistogram(options);
  return options;
}

}  // namespace gpuprof
