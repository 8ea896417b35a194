#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "tools/gpuprof/input.h"
#include "tools/gpuprof/messages.h"
#include "tools/gpuprof/table_options.h"
#include "viewer-export/export/exporter.h"
#include "viewer-export/read/error.h"
#include "viewer-export/read/parallel.h"

namespace gpuprof {
namespace {

namespace fs = std::filesystem;
using Traces = std::span<const TraceFile>;

std::vector<const FormatSpec*> FormatsOf(const Arguments& arguments) {
  std::vector<bool> chosen(AllFormats().size());
  for (const std::string& name : arguments.formats) {
    chosen[Choose("format", name, NamesOf(AllFormats()))] = true;
  }
  std::vector<const FormatSpec*> formats;
  for (size_t i = 0; i < chosen.size(); ++i) {
    const FormatSpec& format = AllFormats()[i];
    if (arguments.formats.empty() ? format.is_default : chosen[i]) formats.push_back(&format);
  }
  return formats;
}

fs::path MakeOutputFolder(const Arguments& arguments) {
  std::error_code error;
  fs::path folder = arguments.output;
  if (folder.empty())
    folder = fs::is_directory(arguments.paths[0], error) ? arguments.paths[0] : ".";
  fs::create_directories(folder, error);
  if (error) {
    throw Error(fmt::format("cannot create the folder {}: {}; choose another with -o",
                            folder.native(), error.message()));
  }
  return folder;
}

}  // namespace

int RunConvert(const Arguments& arguments) {
  const std::vector<const FormatSpec*> formats = FormatsOf(arguments);
  const SummaryOptions summary = SummaryOptionsOf(arguments, kDefaultTableRows);
  const bool compares_ranks =
      summary.ComparesRanks() && std::ranges::count(formats, "summary", &FormatSpec::name) != 0;
  Input input(arguments, Input::Default::kNewestRun,
              compares_ranks ? Input::Across::kClocksAndCalls : Input::Across::kClocks);
  const fs::path folder = MakeOutputFolder(arguments);
  const Run& run = input.runs.back();
  const std::vector<Traces> sets =
      arguments.merge ? std::vector<Traces>{run.traces} : SplitByRank(run.traces);

  std::mutex mutex;
  Notes all_notes = input.notes;
  std::vector<std::string> first_files;
  ParallelFor(sets.size(), [&](size_t i) {
    ExportJob job{.run = run, .traces = sets[i], .summary = summary};
    if (!arguments.merge) job.rank = sets[i][0].process.rank;
    const std::string prefix = job.rank ? fmt::format("rank{}_", *job.rank) : "all_";
    job.open = [&](std::string_view suffix) {
      const std::string name = prefix + std::string(suffix);
      if (i == 0) first_files.push_back(name);
      return FileOutput(folder / name);
    };
    Notes notes = input.notes;
    Export(job, formats, input.reading, notes);
    const std::lock_guard lock(mutex);
    all_notes.Merge(notes);
  });

  Warn(all_notes);
  const size_t others = sets.size() - 1;
  Say(fmt::format("wrote {}{} to {}", Listed({first_files.begin(), first_files.end()}),
                  others == 0 ? ""
                              : fmt::format(", and the same for {} more {},", others,
                                            others == 1 ? "rank" : "ranks"),
                  folder.native()));
  return 0;
}

}  // namespace gpuprof
