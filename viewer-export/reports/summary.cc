#include "viewer-export/reports/summary.h"

#include <map>
#include <mutex>
#include <utility>

#include "viewer-export/derive/process_gpus.h"
#include "viewer-export/base/parallel.h"

namespace gpuprof {
namespace {

Table OrderedTable(Report& report, const ReportSpec& spec, const SummaryOptions& options,
                   Verdict* verdict, std::span<const std::unique_ptr<Report>> borrowers) {
  if (auto* self_ordering = dynamic_cast<SelfOrderingReport*>(&report)) {
    return self_ordering->FinishInOrder(options.sort_column, options.limit);
  }
  Table table = report.Finish();
  table.name = spec.name;
  if (verdict != nullptr) verdict->Add(table);
  for (const auto& borrower : borrowers) borrower->OnTable(table);
  auto column = table.FindColumn(options.sort_column);
  if (!column) column = table.FindColumn(spec.sort_column);
  if (column) {
    table.SortBy(*column, options.limit);
  } else {
    table.Limit(options.limit);
  }
  return table;
}

}  // namespace

Summary::Summary(const SummaryOptions& options)
    : options_(options), is_default_(options.reports.empty()) {
  if (is_default_) {
    for (const ReportSpec& spec : AllReports()) {
      if (spec.is_default) options_.reports.push_back(&spec);
    }
  }
  for (const ReportSpec* spec : options_.reports) reports_.push_back(spec->make(options.rows));
  for (size_t i = 0; i < reports_.size(); ++i) {
    for (const auto& borrower : BorrowersOf(i)) borrower->ExpectTable(options_.reports[i]->name);
  }
}

std::span<const std::unique_ptr<Report>> Summary::BorrowersOf(size_t index) const {
  // Histograms only add a column.
  if (options_.rows != ReportOptions{.histogram = options_.rows.histogram} ||
      dynamic_cast<SelfOrderingReport*>(reports_[index].get()) != nullptr) {
    return {};
  }
  return std::span(reports_).subspan(index + 1);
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

void Summary::Carry(Archive& archive) {
  for (const auto& report : reports_) report->Carry(archive);
}

std::vector<Table> Summary::Finish(Verdict* verdict) {
  if (!is_default_) verdict = nullptr;
  std::vector<Table> tables;
  for (size_t i = 0; i < reports_.size(); ++i) {
    const ReportSpec& spec = *options_.reports[i];
    Table& table =
        tables.emplace_back(OrderedTable(*reports_[i], spec, options_, verdict, BorrowersOf(i)));
    table.name = spec.name;
    table.title = spec.title;
    ShowGpuIdsIfNeeded(table);
  }
  return tables;
}

std::vector<Table> Summarize(std::span<const TraceFile> traces, const ReadOptions& reading,
                             const SummaryOptions& options, Notes& notes, Verdict* verdict,
                             Team& team) {
  traces = OwnShare(traces, team);
  struct Rank {
    std::mutex mutex;
    std::unique_ptr<Summary> read;
    size_t traces_left = 0;
  };
  std::map<uint32_t, Rank> ranks;
  for (const TraceFile& trace : traces) ++ranks[trace.process.rank].traces_left;

  Summary whole(options);
  Notes new_notes;
  std::mutex mutex;
  ParallelFor(traces.size(), [&](size_t i) {
    auto part = std::make_unique<Summary>(options);
    Notes its_notes;
    ReadTrace(traces[i], reading, part->Observers(), its_notes);

    Rank& rank = ranks.at(traces[i].process.rank);
    const std::lock_guard rank_lock(rank.mutex);
    if (rank.read) {
      rank.read->Merge(*part);
    } else {
      rank.read = std::move(part);
    }
    const bool is_whole = --rank.traces_left == 0;
    if (is_whole) {
      for (Observer* observer : rank.read->Observers()) observer->EndRank();
    }

    const std::lock_guard lock(mutex);
    if (is_whole) whole.Merge(*std::exchange(rank.read, nullptr));
    new_notes.Merge(its_notes);
  });
  team.Reduce([&](Archive& archive) { archive(whole, new_notes); },
              [&](Archive& archive) {
                Summary theirs(options);
                Notes their_notes;
                archive(theirs, their_notes);
                whole.Merge(theirs);
                new_notes.Merge(their_notes);
              });
  if (!team.Leads()) return {};
  notes.Merge(new_notes);
  return whole.Finish(verdict);
}

}  // namespace gpuprof
