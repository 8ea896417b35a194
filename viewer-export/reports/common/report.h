// A report is a file in reports/ that defines a ReportSpec, and a line in reports/all_reports.cc.
#pragma once

#include <span>
#include <string_view>

#include "viewer-export/derive/grouping.h"
#include "viewer-export/reports/common/table.h"
#include "viewer-export/reports/common/verdict.h"

namespace gpuprof {

// A fact that can be shown. Its constructor takes the Facts and the RowOptions.
class Report : public Fact {
 public:
  // After all ranks have ended: the columns, and the rows in order.
  virtual Table Tabulate(const TableOptions& options) = 0;
  // Gives the verdict the report's costs. It is called before Tabulate.
  virtual void AddTo(Verdict& /*verdict*/) const {}
};

// A report that only presents other facts.
class FactReport : public Report {
 public:
  void Merge(Fact& /*other*/) final {}
  void Serialise(Archive& /*archive*/) final {}
};

struct ReportSpec {
  // When it is shown to a user who names no report.
  enum class Shown : uint8_t { kAlways, kOnPage, kOnPageIfUnfinished, kNever };

  std::string_view name;
  std::string_view title;
  Report& (*get)(Facts& facts, const RowOptions& options);
  Shown shown = Shown::kAlways;
  bool needs_whole_run = false;  // It makes no sense for a window.
};

template <typename Wanted>
Report& GetReport(Facts& facts, const RowOptions& options) {
  return facts.Get<Wanted>(options);
}

std::span<const ReportSpec* const> AllReports();

}  // namespace gpuprof
