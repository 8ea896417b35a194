#include "viewer-export/reports/summary.h"

#include "viewer-export/derive/step_overview.h"

namespace gpuprof {
namespace {

// The column comes last, so that the others keep their places.
void AddThreadNames(const ThreadNames& names, Table& table) {
  const std::optional<size_t> thread = table.FindColumn("thread");
  if (!thread || table.FindColumn("thread_name") || table.next_row) return;
  table.columns.push_back(Column{"thread_name", Unit::kText}.HiddenIfBlank());
  for (Row& row : table.rows) {
    const auto* tid = std::get_if<uint64_t>(&row[*thread]);
    row.push_back(tid != nullptr ? TextCell(names.Of(static_cast<Tid>(*tid))) : Cell());
  }
}

}  // namespace

Passes SummaryOptions::NeededPasses() const {
  return Facts::PassesFor([&](Facts& facts) { const Summary summary(facts, *this); });
}

Summary::Summary(Facts& facts, SummaryOptions options) : options_(std::move(options)) {
  if (options_.rows.by_thread) thread_names_ = &facts.Get<ThreadNames>();
  if (!options_.NamesReports()) steps_ = &facts.Get<StepOverview>();
  for (const ReportSpec* spec : options_.NamesReports() ? options_.reports : AllReports()) {
    if (!options_.NamesReports() && spec->shown != ReportSpec::Shown::kAlways) continue;
    reports_.emplace_back(spec, &spec->get(facts, options_.rows));
  }
}

SummaryResult Summary::Result() const {
  SummaryResult result;
  Verdict verdict;
  if (steps_ != nullptr) verdict.AddSteps(steps_->Series());
  for (const auto& [spec, report] : reports_) {
    if (!options_.NamesReports()) report->AddTo(verdict);
    Table& table = result.tables.emplace_back(report->Tabulate(options_.tables));
    table.name = spec->name;
    table.title = spec->title;
    table.ShowGpuIdsIfNeeded();
    if (thread_names_ != nullptr) AddThreadNames(*thread_names_, table);
  }
  result.verdict = verdict.Sections();
  result.evidence = verdict.Evidence();
  return result;
}

SummaryResult Summarize(const Job& job, SummaryOptions options, Notes& notes, Team& team) {
  options.tables.is_last_use = true;
  const auto facts =
      DeriveFacts(job, [&](Facts& some) { const Summary summary(some, options); }, notes, team);
  return facts ? Summary(*facts, options).Result() : SummaryResult();
}

}  // namespace gpuprof
