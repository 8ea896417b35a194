// A format is a file or folder here that defines a FormatSpec, and a line in exporter.cc.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "viewer-export/base/output.h"
#include "viewer-export/reports/summary.h"

namespace gpuprof {

struct FormatSpec;

// Each process in a file has its own span of correlation and flow ids, since readers join on the id
// alone. It is the same in every format.
inline constexpr uint64_t kIdsPerProcess = uint64_t{1} << 36;

// One set of files: those of a rank and its child processes, or those of a whole run.
struct ExportRequest {
  const Job& job;
  Traces traces;
  std::optional<Rank> rank;  // Empty for a whole run.
  SummaryOptions summary;
  // Opens the format's file that ends in `suffix`, such as "trace.json".
  std::function<std::unique_ptr<Output>(const FormatSpec& format, std::string_view suffix)> open;
};

// Its constructor takes the Facts and the request. It asks for the facts that it reads, and then
// attaches itself if it needs events too.
class Exporter {
 public:
  virtual ~Exporter() = default;
  // Completes the files. `notes` are those of the job and of the request's traces.
  virtual void Finish(const Notes& notes) = 0;
};

struct FormatSpec {
  enum class Kind : uint8_t {
    kOther,
    kJsonTimeline,     // Viewers are slow to open a large one.
    kCompactTimeline,  // They are not.
    kDatabase,         // It needs a FileOutput, to seek and read in.
  };

  std::string_view name;
  bool is_default = false;
  Kind kind = Kind::kOther;
  // Known before there are files to open, since the passes come first.
  Passes (*needs)(const SummaryOptions& summary) = [](const SummaryOptions&) {
    return Passes{.clocks = true};
  };
  // The request must outlive the exporter.
  std::unique_ptr<Exporter> (*make)(Facts& facts, const ExportRequest& request);

  bool IsTimeline() const { return kind == Kind::kJsonTimeline || kind == Kind::kCompactTimeline; }
};

template <typename Wanted>
std::unique_ptr<Exporter> MakeExporter(Facts& facts, const ExportRequest& request) {
  return std::make_unique<Wanted>(facts, request);
}

std::span<const FormatSpec* const> AllFormats();

Passes PassesFor(std::span<const FormatSpec* const> formats, const SummaryOptions& summary);

// Writes all of a request's files in one pass over its traces, and adds their notes.
void Export(const ExportRequest& request, std::span<const FormatSpec* const> formats, Notes& notes);

}  // namespace gpuprof
