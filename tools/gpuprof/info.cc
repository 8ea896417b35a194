#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/progress_bar.h"
#include "tools/gpuprof/selection.h"
#include "tools/gpuprof/tables.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/reports/processes.h"

namespace gpuprof {
namespace {

constexpr size_t kCapturesShown = 20;  // Under the processes. A trace may have millions.

Table ReadProcesses(std::span<const Job> jobs, Notes& notes) {
  uint64_t bytes = 0;
  for (const Job& job : jobs) bytes += BytesOf(job.share);
  const ProgressBar bar("reading", bytes);
  return ListProcesses(jobs, notes);
}

}  // namespace

int RunInfo(const Arguments& arguments) {
  const TableFormat format = FormatOf(arguments);
  const bool only_captures =
      !arguments.reports.empty() &&
      Choose("report", arguments.reports.back(), {"processes", "captures"}) == 1;
  // The numbers of captures mean something only within a run.
  const std::vector<Job> jobs =
      Selection(arguments, arguments.capture ? Selection::KeepNewestRun : Selection::KeepAllRuns)
          .Prepare({});
  Notes notes;
  for (const Job& job : jobs) notes.Merge(job.notes);
  const Table table = only_captures ? ListCaptures(jobs) : ReadProcesses(jobs, notes);
  Warn(notes);
  const auto output = StandardOutput();
  WriteOne(table, format, *output);
  if (format == TableFormat::kTable && arguments.reports.empty()) {
    Table captures = ListCaptures(jobs);
    const size_t count = captures.rows.size();
    captures.rows.resize(std::min(count, kCapturesShown));
    if (count != 0) WriteOne(captures, format, *output << '\n');
    if (count > kCapturesShown) {
      *output << "... " << count - kCapturesShown << " more; see --report captures\n";
    }
  }
  output->Finish();
  return 0;
}

}  // namespace gpuprof
