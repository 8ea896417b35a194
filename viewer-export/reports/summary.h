#pragma once

#include <vector>

#include "viewer-export/derive/thread_names.h"
#include "viewer-export/reports/common/report.h"

namespace gpuprof {

struct SummaryOptions {
  std::vector<const ReportSpec*>
      reports;  // If empty, those that are always shown, and the verdict.
  RowOptions rows;
  TableOptions tables;

  bool NamesReports() const { return !reports.empty(); }
  Passes NeededPasses() const;
};

struct SummaryResult {
  std::vector<Verdict::Section> verdict;  // Empty if the user named the reports.
  std::vector<Table> tables;
  std::vector<std::string_view> evidence;  // As Verdict::Evidence.
};

class StepOverview;

// Several reports over the same traces.
class Summary {
 public:
  Summary(Facts& facts, SummaryOptions options);

  // After all ranks have ended.
  SummaryResult Result() const;

 private:
  SummaryOptions options_;
  const ThreadNames* thread_names_ = nullptr;  // If rows are split by thread.
  const StepOverview* steps_ = nullptr;        // If there is a verdict.
  std::vector<std::pair<const ReportSpec*, Report*>> reports_;
};

// Reads the job. Only the team's leader gets a result and notes.
SummaryResult Summarize(const Job& job, SummaryOptions options, Notes& notes,
                        Team& team = Team::Alone());

}  // namespace gpuprof
