#include "viewer-export/reports/summary.h"

namespace gpuprof {

Passes SummaryOptions::NeededPasses() const {
  return Facts::PassesFor([&](Facts& facts) { const Summary summary(facts, *this); });
}

Summary::Summary(Facts& facts, SummaryOptions options) : options_(std::move(options)) {
  for (const ReportSpec* spec : options_.NamesReports() ? options_.reports : AllReports()) {
    if (!options_.NamesReports() && spec->shown != ReportSpec::Shown::kAlways) continue;
    reports_.emplace_back(spec, &spec->get(facts, options_.rows));
  }
}

SummaryResult Summary::Result() const {
  SummaryResult result;
  Verdict verdict;
  for (const auto& [spec, report] : reports_) {
    if (!options_.NamesReports()) report->AddTo(verdict);
    Table& table = result.tables.emplace_back(report->Tabulate(options_.tables));
    table.name = spec->name;
    table.title = spec->title;
    table.ShowGpuIdsIfNeeded();
  }
  result.verdict = verdict.Sections();
  return result;
}

SummaryResult Summarize(const Job& job, SummaryOptions options, Notes& notes, Team& team) {
  options.tables.is_last_use = true;
  const auto facts =
      DeriveFacts(job, [&](Facts& some) { const Summary summary(some, options); }, notes, team);
  return facts ? Summary(*facts, options).Result() : SummaryResult();
}

}  // namespace gpuprof
