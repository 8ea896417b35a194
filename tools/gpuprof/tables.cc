// The commands that print tables: `info` and `summary`.
#include "tools/gpuprof/tables.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "collector/setting_values.h"
#include "tools/gpuprof/input.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/progress_bar.h"
#include "tools/gpuprof/table_options.h"
#include "tools/gpuprof/variable.h"
#include "viewer-export/reports/processes.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/tables/table_writers.h"

namespace gpuprof {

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

int RunInfo(const Arguments& arguments) {
  const TableFormat format = FormatOf(arguments);
  Input input(arguments, Input::Default::kAllRuns);
  uint64_t bytes = 0;
  for (const Run& run : input.runs) bytes += BytesOf(run.traces);
  const Table table = [&] {
    const ProgressBar bar("reading", bytes);
    return ListProcesses(input.runs, input.reading, input.notes);
  }();
  Warn(input.notes);
  const auto output = StandardOutput();
  WriteOne(table, format, *output);
  output->Finish();
  return 0;
}

int RunSummary(const Arguments& arguments) {
  const TableFormat format = FormatOf(arguments);
  const SummaryOptions options =
      SummaryOptionsOf(arguments, format == TableFormat::kTable ? kDefaultTableRows : SIZE_MAX);
  if (format == TableFormat::kCsv && options.reports.size() != 1) {
    throw UsageError("CSV holds one table; choose it with --report: " +
                     Listed(NamesOf(AllReports())));
  }
  Input input(arguments, Input::Default::kNewestRun,
              options.ComparesRanks() ? Input::Across::kClocksAndCalls : Input::Across::kClocks,
              options.ComparesGpus() ? Input::Gpus::kCompared : Input::Gpus::kUnneeded);
  const Run& run = input.runs.back();
  Verdict verdict;
  const std::vector<Table> tables = [&] {
    const ProgressBar bar("reading", OwnShare(run.traces, *arguments.team));
    return Summarize(run.traces, input.reading, options, input.notes, &verdict, *arguments.team);
  }();
  if (!arguments.team->Leads()) return 0;
  Warn(input.notes);

  const auto output = StandardOutput();
  if (options.reports.size() == 1) {
    WriteOne(tables[0], format, *output);
  } else if (format == TableFormat::kJson) {
    WriteJson(tables, *output);
  } else {
    *output << TerminalText(DescribeTraces(run.id, run.traces)) << '\n';
    *output << (options.reports.empty() ? PointToLast(run.traces) : "") << '\n';
    WriteText(verdict, TerminalWidth(), *output);
    WriteText(tables, TerminalWidth(), *output);
  }
  output->Finish();
  return 0;
}

}  // namespace gpuprof
