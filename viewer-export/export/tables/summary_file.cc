#include "viewer-export/export/escape.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/export/tables/table_writers.h"

namespace gpuprof {
namespace {

class SummaryExporter : public Exporter {
 public:
  explicit SummaryExporter(const ExportJob& job) : job_(job), summary_(job.summary) {}

  std::vector<Observer*> Observers() override { return summary_.Observers(); }

  void Finish(const Notes& notes) override {
    const auto output = job_.open("summary.txt");
    *output << TerminalText(DescribeTraces(job_.run.id, job_.traces)) << '\n';
    if (job_.summary.reports.empty()) *output << PointToLast(job_.traces);
    for (const std::string& note : notes.Lines())
      *output << "Warning: " << TerminalText(note) << '\n';
    *output << '\n';
    Verdict verdict;
    const std::vector<Table> tables = summary_.Finish(&verdict);
    WriteText(verdict, kDefaultWidth, *output);
    WriteText(tables, kDefaultWidth, *output);
    output->Finish();
  }

 private:
  const ExportJob& job_;
  Summary summary_;
};

}  // namespace

std::unique_ptr<Exporter> MakeSummaryExporter(const ExportJob& job) {
  return std::make_unique<SummaryExporter>(job);
}

}  // namespace gpuprof
