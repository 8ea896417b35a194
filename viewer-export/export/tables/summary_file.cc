#include "viewer-export/export/escape.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/export/tables/table_writers.h"

namespace gpuprof {

extern const FormatSpec kSummaryFormat;

namespace {

// The heading has the length of the run.
Passes PassesOfSummary(const SummaryOptions& summary) {
  return summary.NeededPasses() | Passes{.clocks = true};
}

class SummaryExporter : public Exporter {
 public:
  SummaryExporter(Facts& facts, const ExportRequest& request)
      : request_(request), summary_(facts, request.summary) {}

  void Finish(const Notes& notes) override {
    const auto output = request_.open(kSummaryFormat, "summary.txt");
    WriteHeading(request_.job.run, request_.traces, !request_.summary.NamesReports(), *output);
    for (const std::string& note : notes.Lines())
      *output << "Warning: " << TerminalText(note) << '\n';
    *output << '\n';
    const SummaryResult result = summary_.Result();
    WriteText(result.verdict, kDefaultWidth, *output);
    WriteText(result.tables, kDefaultWidth, *output, !request_.summary.NamesReports());
    output->Finish();
  }

 private:
  const ExportRequest& request_;
  Summary summary_;
};

}  // namespace

constexpr FormatSpec kSummaryFormat{.name = "summary",
                                    .is_default = true,
                                    .needs = PassesOfSummary,
                                    .make = MakeExporter<SummaryExporter>};

}  // namespace gpuprof
