#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "viewer-export/reports/summary.h"
#include "viewer-export/base/output.h"
#include "viewer-export/job/runs.h"

namespace gpuprof {

// One set of files: those of a rank and its child processes, or those of a whole run.
struct ExportJob {
  const Run& run;
  std::span<const TraceFile> traces;
  std::optional<uint32_t> rank;  // Empty for a whole run.
  const SummaryOptions& summary;
  // Opens the file that ends in `suffix`, such as "trace.json".
  std::function<std::unique_ptr<Output>(std::string_view suffix)> open;
  Notes run_notes;  // Those that hold for every set.
  Window window;    // The part of the run that is read.
};

// Its observers see each trace of the job in turn.
class Exporter {
 public:
  virtual ~Exporter() = default;
  virtual std::vector<Observer*> Observers() = 0;
  // Completes the files. `notes` are those of the job's traces.
  virtual void Finish(const Notes& notes) = 0;
};

struct FormatSpec {
  std::string_view name;
  bool is_default;
  // The job must outlive the exporter.
  std::unique_ptr<Exporter> (*make)(const ExportJob& job);
};

std::span<const FormatSpec> AllFormats();

// Writes all of a job's files in one pass over its traces.
void Export(const ExportJob& job, const std::vector<const FormatSpec*>& formats,
            const ReadOptions& reading, Notes& notes);

}  // namespace gpuprof
