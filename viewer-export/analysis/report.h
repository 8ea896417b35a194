#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "viewer-export/analysis/table.h"
#include "viewer-export/read/observer.h"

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
  size_t stack_depth = 0;
  bool raw_names = false;
};

// Reduces traces to a value that is small and can be merged, so that they can be read anywhere and
// in any order with the same result.
class Report : public Observer {
 public:
  // Takes the rows of `other`, which comes from the same ReportSpec and options.
  virtual void Merge(Report& other) = 0;
  // The columns and the rows, in no order. The report is then empty.
  virtual Table Finish() = 0;
};

struct ReportSpec {
  std::string_view name;
  std::string_view title;
  std::string_view sort_column;
  std::unique_ptr<Report> (*make)(const ReportOptions& options);
};

std::span<const ReportSpec> AllReports();

}  // namespace gpuprof
