#include "viewer-export/analysis/summary.h"

#include <mutex>

#include "viewer-export/read/parallel.h"

namespace gpuprof {

Summary::Summary(const SummaryOptions& options) : options_(options) {
  if (options.reports.empty()) {
    for (const ReportSpec& spec : AllReports()) options_.reports.push_back(&spec);
  }
  for (const ReportSpec* spec : options_.reports) reports_.push_back(spec->make(options.rows));
}

std::vector<Observer*> Summary::Observers() const {
  std::vector<Observer*> observers;
  observers.reserve(reports_.size());
  for (const auto& report : reports_) observers.push_back(report.get());
  return observers;
}

void Summary::Merge(Summary& other) {
  for (size_t i = 0; i < reports_.size(); ++i) reports_[i]->Merge(*other.reports_[i]);
}

std::vector<Table> Summary::Finish() {
  std::vector<Table> tables;
  for (size_t i = 0; i < reports_.size(); ++i) {
    const ReportSpec& spec = *options_.reports[i];
    Table& table = tables.emplace_back(reports_[i]->Finish());
    table.name = spec.name;
    table.title = spec.title;
    const size_t usual = table.FindColumn(spec.sort_column).value_or(0);
    table.SortBy(table.FindColumn(options_.sort_column).value_or(usual), options_.limit);
  }
  return tables;
}

std::vector<Table> Summarize(std::span<const TraceFile> traces, const ReadOptions& reading,
                             const SummaryOptions& options, Notes& notes) {
  Summary whole(options);
  std::mutex mutex;
  ParallelFor(traces.size(), [&](size_t i) {
    Summary part(options);
    Notes its_notes;
    ReadTrace(traces[i], reading, part.Observers(), its_notes);
    const std::lock_guard lock(mutex);
    whole.Merge(part);
    notes.Merge(its_notes);
  });
  return whole.Finish();
}

}  // namespace gpuprof
