#include "viewer-export/export/exporter.h"

namespace gpuprof {

// Each is defined in the file named after its format.
using MakeExporter = std::unique_ptr<Exporter>(const ExportJob&);
MakeExporter MakeChromeExporter, MakeStacksExporter, MakeSummaryExporter;
MakeExporter MakeSqliteExporter, MakePprofExporter, MakeHtmlExporter, MakePerfettoExporter;

std::span<const FormatSpec> AllFormats() {
  static constexpr FormatSpec kFormats[] = {
      {"chrome", true, MakeChromeExporter},   {"stacks", true, MakeStacksExporter},
      {"summary", true, MakeSummaryExporter}, {"sqlite", false, MakeSqliteExporter},
      {"pprof", false, MakePprofExporter},    {"perfetto", false, MakePerfettoExporter},
      {"html", false, MakeHtmlExporter},
  };
  return kFormats;
}

void Export(const ExportJob& job, const std::vector<const FormatSpec*>& formats,
            const ReadOptions& reading, Notes& notes) {
  std::vector<std::unique_ptr<Exporter>> exporters;
  std::vector<Observer*> observers;
  for (const FormatSpec* format : formats) {
    exporters.push_back(format->make(job));
    for (Observer* observer : exporters.back()->Observers()) observers.push_back(observer);
  }
  for (const auto rank : SplitByRank(job.traces)) {
    for (const TraceFile& trace : rank) ReadTrace(trace, reading, observers, notes);
    for (Observer* observer : observers) observer->EndRank();
  }
  Notes all_notes = job.run_notes;
  all_notes.Merge(notes);
  for (const auto& exporter : exporters) exporter->Finish(all_notes);
}

}  // namespace gpuprof
