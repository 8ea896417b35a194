#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "viewer-export/reports/common/report.h"
#include "viewer-export/reports/verdict.h"
#include "viewer-export/base/team.h"
#include "viewer-export/join/trace_reader.h"

namespace gpuprof {

struct SummaryOptions {
  std::vector<const ReportSpec*> reports;  // If empty, the default ones.
  ReportOptions rows;
  std::string sort_column;  // A table that lacks it keeps its usual order.
  size_t limit = SIZE_MAX;

  bool ComparesRanks() const {
    return reports.empty() || std::ranges::any_of(reports, &ReportSpec::compares_ranks);
  }
  bool ComparesGpus() const {
    return reports.empty() || rows.by_device ||
           std::ranges::any_of(reports, &ReportSpec::compares_gpus);
  }
};

// Several reports over the same traces.
class Summary {
 public:
  explicit Summary(const SummaryOptions& options);

  std::vector<Observer*> Observers() const;
  void Merge(Summary& other);
  void Carry(Archive& archive);
  // A sorted table for each report. The summary is then empty. `verdict` is filled if the
  // reports are the default ones.
  std::vector<Table> Finish(Verdict* verdict = nullptr);

 private:
  // The reports that get the table of report `index`, so that they need not work it out again.
  std::span<const std::unique_ptr<Report>> BorrowersOf(size_t index) const;

  SummaryOptions options_;
  bool is_default_;
  std::vector<std::unique_ptr<Report>> reports_;
};

// Reads the traces in parallel. Only the team's leader gets the tables, the notes and the verdict.
std::vector<Table> Summarize(std::span<const TraceFile> traces, const ReadOptions& reading,
                             const SummaryOptions& options, Notes& notes,
                             Verdict* verdict = nullptr, Team& team = Team::Alone());

}  // namespace gpuprof
