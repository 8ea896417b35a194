#include "viewer-export/export/exporter.h"

// Each is defined beside its exporter.
#define GPUPROF_FORMATS(X) \
  X(kChromeFormat)         \
  X(kStacksFormat)         \
  X(kSummaryFormat)        \
  X(kSqliteFormat)         \
  X(kPprofFormat)          \
  X(kPerfettoFormat)       \
  X(kHtmlFormat)

namespace gpuprof {

#define DECLARE(name) extern const FormatSpec name;
GPUPROF_FORMATS(DECLARE)

std::span<const FormatSpec* const> AllFormats() {
#define ADDRESS(name) &(name),
  static constexpr const FormatSpec* kFormats[] = {GPUPROF_FORMATS(ADDRESS)};
  return kFormats;
}

Passes PassesFor(std::span<const FormatSpec* const> formats, const SummaryOptions& summary) {
  Passes passes;
  for (const FormatSpec* format : formats) passes = passes | format->needs(summary);
  return passes;
}

void Export(const ExportRequest& request, std::span<const FormatSpec* const> formats,
            Notes& notes) {
  Facts facts(request.job);
  std::vector<std::unique_ptr<Exporter>> exporters;
  for (const FormatSpec* format : formats) exporters.push_back(format->make(facts, request));
  facts.ReadInOrder(request.traces, notes);
  Notes all_notes = request.job.notes;
  all_notes.Merge(notes);
  for (const auto& exporter : exporters) exporter->Finish(all_notes);
}

}  // namespace gpuprof
