#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "viewer-export/reports/common/table.h"
#include "viewer-export/join/observer.h"
#include "viewer-export/base/archive.h"

namespace gpuprof {

// How rows are split, beyond a report's own keys.
struct ReportOptions {
  bool by_rank = false;
  bool by_process = false;
  bool by_thread = false;
  bool by_device = false;
  bool by_stream = false;
  bool by_size = false;
  bool by_shape = false;
  bool by_site = false;
  bool by_launch_site = false;
  size_t stack_depth = 0;
  bool raw_names = false;
  bool histogram = false;

  bool operator==(const ReportOptions&) const = default;
};

// Reduces traces to a value that is small and can be merged, so that they can be read anywhere and
// in any order with the same result.
class Report : public Observer {
 public:
  // Takes the rows of `other`, which comes from the same ReportSpec and options. Either both are
  // of one rank and have not had EndRank, or both have had it for every rank that they saw.
  virtual void Merge(Report& other) = 0;
  // Gives `archive` the members that Merge takes after EndRank, to send them to another process.
  // A report that is read into is new, and one that was written is not used again.
  virtual void Carry(Archive& archive) = 0;
  // The columns and the rows. The report is then empty.
  virtual Table Finish() = 0;

  // For a report that builds on another. Before any event, it is promised the table that the report
  // `name` has with the default options, and it gets that whole before its own Finish.
  virtual void ExpectTable(std::string_view /*name*/) {}
  virtual void OnTable(const Table& /*table*/) {}
};

// A report whose rows cannot be sorted or cut like a list's, and which therefore does both itself.
class SelfOrderingReport : public Report {
 public:
  // The rows keep their natural order if there is no such column.
  virtual Table FinishInOrder(std::string_view sort_column, size_t most_rows) = 0;
  Table Finish() final { return FinishInOrder("", SIZE_MAX); }
};

struct ReportSpec {
  std::string_view name;
  std::string_view title;
  std::string_view sort_column;  // If empty, the rows stay in the report's own order.
  std::unique_ptr<Report> (*make)(const ReportOptions& options);
  bool is_default = true;       // It is part of a summary that names no report.
  bool compares_ranks = false;  // It needs MatchCalls first.
  bool compares_gpus = false;   // It needs JobGpus first.
};

std::span<const ReportSpec> AllReports();

}  // namespace gpuprof
