// `gpuprof summary`, and what the commands that print tables share.
#include "tools/gpuprof/tables.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "collector/setting_values.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/progress_bar.h"
#include "tools/gpuprof/selection.h"
#include "tools/gpuprof/table_options.h"
#include "tools/gpuprof/variable.h"
#include "viewer-export/export/tables/prose.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/reports/brief.h"
#include "viewer-export/reports/empty_reports.h"

namespace gpuprof {
namespace {

// An option that shapes tables asks for them.
bool IsBrief(const Arguments& arguments) {
  return !arguments.all && arguments.reports.empty() && arguments.by.empty() && !arguments.sort &&
         !arguments.stack_depth && !arguments.histogram;
}

}  // namespace

TableFormat FormatOf(const Arguments& arguments) {
  return TableFormat(Choose("format", arguments.table_format, {"table", "csv", "json"}));
}

size_t TerminalWidth() {
  constexpr uint64_t kNarrowest = 20, kWidest = 10'000;
  const uint64_t columns = ParseUnsigned(Variable("COLUMNS")).value_or(0);
  if (columns > 0) return std::clamp(columns, kNarrowest, kWidest);
  winsize size{};
  const bool known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return known ? size.ws_col : kDefaultWidth;
}

void WriteOne(const Table& table, TableFormat format, Output& output) {
  if (format == TableFormat::kTable) WriteText(table, TerminalWidth(), output);
  if (format == TableFormat::kCsv) WriteCsv(table, output);
  if (format == TableFormat::kJson) WriteJson(table, output);
}

int RunSummary(const Arguments& arguments) {
  const TableFormat format = FormatOf(arguments);
  SummaryOptions options =
      SummaryOptionsOf(arguments, format == TableFormat::kTable ? kDefaultTableRows : SIZE_MAX);
  options.tables.selection = SelectionWords(arguments);
  if (format == TableFormat::kCsv && options.reports.size() != 1) {
    throw UsageError("CSV holds one table; choose it with --report: " +
                     Listed(NamesOf(AllReports())));
  }
  if (arguments.all && options.NamesReports()) {
    throw UsageError("--all shows every table, and --report only some; give one of them");
  }
  // The heading has the length of the run.
  const bool has_heading = options.reports.size() != 1 && format == TableFormat::kTable;
  const Job job = Selection(arguments, Selection::KeepNewestRun)
                      .PrepareNewest(options.NeededPasses() | Passes{.clocks = has_heading});
  Notes notes = job.notes;
  SummaryResult result = [&] {
    const ProgressBar bar("reading", job.share);
    return Summarize(job, options, notes, *arguments.team);
  }();
  if (!arguments.team->Leads()) return 0;
  Warn(notes);
  const std::vector<Table>& tables = result.tables;
  for (const Table& table : tables) {
    const std::string why = options.NamesReports() && table.rows.empty() && !table.next_row
                                ? WhyEmpty(table.name, job.run.traces)
                                : "";
    if (!why.empty()) Say(why);
  }
  WarnOfUnusedSplits(options.rows, tables);

  const auto output = StandardOutput();
  if (options.reports.size() == 1) {
    WriteOne(tables[0], format, *output);
  } else if (format == TableFormat::kJson) {
    WriteJson(tables, *output);
  } else {
    std::vector<std::string_view> left_out;
    if (IsBrief(arguments)) {
      left_out =
          Abridge(result, arguments.limit ? std::optional(options.tables.limit) : std::nullopt);
    }
    WriteHeading(job.run, job.run.traces, !options.NamesReports(), *output);
    *output << '\n';
    WriteText(result.verdict, TerminalWidth(), *output);
    WriteText(tables, TerminalWidth(), *output, !options.NamesReports());
    if (!left_out.empty()) {
      *output << '\n';
      WriteWrapped("", "More with --all, or with --report NAME: " + Listed(left_out),
                   TerminalWidth(), *output);
    }
  }
  output->Finish();
  return 0;
}

}  // namespace gpuprof
